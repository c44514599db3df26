// The C API's collectives, sends and receives.
#include "libclient/api/handles.h"
#include "libclient/call/arguments.h"
#include "libclient/call/sparse.h"

using huddle::client::Caller;
using huddle::client::CollectiveCall;
using huddle::client::describe_coalesced;
using huddle::client::describe_plain;
using huddle::client::describe_uneven;
using huddle::client::QueuedCall;
using huddle::shm::Collective;

namespace {

namespace client = huddle::client;
using huddle::StatusError;

/// Builds a call from its arguments. Bad arguments give a rejected call, which must still be
/// submitted so that it fails on every rank.
template <class Describe, class... Rest>
void describe_or_reject(CollectiveCall& call, const client::Arguments& arguments, Caller caller,
                        const Describe& describe_buffers, const Rest&... rest) {
  try {
    describe(call, arguments, caller);
    if (arguments.collective != Collective::kBarrier) describe_buffers(call, caller, rest...);
  } catch (const StatusError& mistake) {
    call.reject(mistake, caller.rank);
  }
}

template <class... Rest>
std::shared_ptr<QueuedCall> make_call(const Rest&... rest) {
  auto call = std::make_shared<QueuedCall>();
  describe_or_reject(*call, rest...);
  return call;
}

/// Starts a collective that is never cached: one with coalesced tensors or a sparse tensor, or one
/// that its caller does not wait for at once.
template <class... Rest>
huddle_status collective(const char* function, huddle_group* handle, huddle_request** request,
                         const client::Arguments& arguments, const Rest&... rest) {
  if (client::Hooks::Slot* slot = client::Hooks::find_slot(request)) {
    return client::guarded([&] {
      if (slot->is_filled) client::reject(function, " was passed a slot that holds a call already");
      describe_or_reject(slot->call, arguments, {slot->rank, slot->size}, rest...);
      slot->is_filled = true;
    });
  }
  return client::start(function, handle, request, [&](const client::Group& group) {
    return make_call(arguments, Caller{group.rank(), group.size()}, rest...);
  });
}

void describe_dense(CollectiveCall& call, Caller caller, const client::CallArgs& args) {
  if (args.is_uneven) {
    return describe_uneven(call, caller, args.in, args.out, args.counts, args.out_counts);
  }
  describe_plain(call, caller, args.in, args.out, args.count);
}

std::shared_ptr<QueuedCall> make_dense(const client::CallArgs& args, Caller caller) {
  return make_call(args.arguments, caller, describe_dense, args);
}

/// What the request of a call stands for if the call has succeeded on the fast path.
std::shared_ptr<client::Operation> succeeded() {
  struct Succeeded final : client::Operation {
    Succeeded() { done = true; }
    std::string title() const override { return "a call that has succeeded"; }
  };
  static auto* const operation = new Succeeded;
  return {std::shared_ptr<void>(), operation};
}

bool does_wait_follow(const huddle_call_options* options) {
  return options != nullptr && options->struct_size == sizeof *options &&
         (options->flags & HUDDLE_CALL_WAIT_FOLLOWS) != 0;
}

client::Group::Attempt try_fast_path(huddle_group* handle, const auto& args) {
  if (handle == nullptr || handle->fork_depth != client::fork_depth()) return {};
  return handle->group->try_fast_path(args);
}

/// Starts a collective on one input and one output, or a barrier. One that its caller waits for at
/// once may take the fast path.
huddle_status dense_call(const char* function, huddle_group* handle, huddle_request** request,
                         const client::CallArgs& args) {
  if (request == nullptr) {
    client::Group::Attempt attempt = try_fast_path(handle, args);
    if (attempt.has_succeeded) return HUDDLE_OK;
    return client::guarded([&] {
      client::group_of(handle, function)->run(args, make_dense, /*block=*/true, std::move(attempt));
    });
  }
  if (!does_wait_follow(args.arguments.options) || client::Hooks::find_slot(request) != nullptr) {
    return collective(function, handle, request, args.arguments, describe_dense, args);
  }
  return client::guarded([&] {
    *request = nullptr;
    const auto group = client::group_of(handle, function);
    std::unique_ptr<huddle_request> made(new huddle_request{succeeded()});
    client::Group::Attempt attempt = group->try_fast_path(args);
    if (auto call = attempt.has_succeeded
                        ? nullptr
                        : group->run(args, make_dense, /*block=*/false, std::move(attempt))) {
      made->operation = std::move(call);
      made->group = group;
      made->cache_key = client::CallCache::key_of(args);
    }
    *request = made.release();
  });
}

huddle_status uneven_call(const char* function, huddle_group* handle, huddle_request** request,
                          const client::Arguments& arguments, const void* in, void* out,
                          const std::size_t* counts, const std::size_t* out_counts = nullptr) {
  return dense_call(function, handle, request,
                    {arguments, in, out, 0, /*is_uneven=*/true, counts, out_counts});
}

huddle_status p2p_call(const char* function, huddle_group* handle, huddle_request** request,
                       const client::P2pArgs& args) {
  if (request == nullptr) {
    client::Group::Attempt attempt = try_fast_path(handle, args);
    if (attempt.has_succeeded) return HUDDLE_OK;
    return client::guarded(
        [&] { client::group_of(handle, function)->run(args, /*block=*/true, std::move(attempt)); });
  }
  return client::guarded([&] {
    *request = nullptr;
    const auto group = client::group_of(handle, function);
    auto made = std::make_unique<huddle_request>();
    made->group = group;
    made->operation = group->run(args, /*block=*/false, {});
    *request = made.release();
  });
}

}  // namespace

huddle_status huddle_allreduce(huddle_group* group, const void* in, void* out, size_t count,
                               huddle_dtype dtype, huddle_op op, const huddle_call_options* options,
                               huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kAllreduce, options, dtype, op}, in, out, count});
}

huddle_status huddle_reduce(huddle_group* group, const void* in, void* out, size_t count,
                            huddle_dtype dtype, huddle_op op, int root,
                            const huddle_call_options* options, huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kReduce, options, dtype, op, root}, in, out, count});
}

huddle_status huddle_broadcast(huddle_group* group, const void* in, void* out, size_t count,
                               huddle_dtype dtype, int root, const huddle_call_options* options,
                               huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kBroadcast, options, dtype, {}, root}, in, out, count});
}

huddle_status huddle_allgather(huddle_group* group, const void* in, void* out, size_t count,
                               huddle_dtype dtype, const huddle_call_options* options,
                               huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kAllgather, options, dtype}, in, out, count});
}

huddle_status huddle_allgatherv(huddle_group* group, const void* in, void* out,
                                const size_t* counts, huddle_dtype dtype,
                                const huddle_call_options* options, huddle_request** request) {
  return uneven_call(__func__, group, request, {Collective::kAllgather, options, dtype}, in, out,
                     counts);
}

huddle_status huddle_gather(huddle_group* group, const void* in, void* out, size_t count,
                            huddle_dtype dtype, int root, const huddle_call_options* options,
                            huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kGather, options, dtype, {}, root}, in, out, count});
}

huddle_status huddle_gatherv(huddle_group* group, const void* in, void* out, const size_t* counts,
                             huddle_dtype dtype, int root, const huddle_call_options* options,
                             huddle_request** request) {
  return uneven_call(__func__, group, request, {Collective::kGather, options, dtype, {}, root}, in,
                     out, counts);
}

huddle_status huddle_scatter(huddle_group* group, const void* in, void* out, size_t count,
                             huddle_dtype dtype, int root, const huddle_call_options* options,
                             huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kScatter, options, dtype, {}, root}, in, out, count});
}

huddle_status huddle_scatterv(huddle_group* group, const void* in, void* out, const size_t* counts,
                              huddle_dtype dtype, int root, const huddle_call_options* options,
                              huddle_request** request) {
  return uneven_call(__func__, group, request, {Collective::kScatter, options, dtype, {}, root}, in,
                     out, counts);
}

huddle_status huddle_reduce_scatter(huddle_group* group, const void* in, void* out, size_t count,
                                    huddle_dtype dtype, huddle_op op,
                                    const huddle_call_options* options, huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kReduceScatter, options, dtype, op}, in, out, count});
}

huddle_status huddle_reduce_scatterv(huddle_group* group, const void* in, void* out,
                                     const size_t* counts, huddle_dtype dtype, huddle_op op,
                                     const huddle_call_options* options, huddle_request** request) {
  return uneven_call(__func__, group, request, {Collective::kReduceScatter, options, dtype, op}, in,
                     out, counts);
}

huddle_status huddle_alltoall(huddle_group* group, const void* in, void* out, size_t count,
                              huddle_dtype dtype, const huddle_call_options* options,
                              huddle_request** request) {
  return dense_call(__func__, group, request,
                    {{Collective::kAlltoall, options, dtype}, in, out, count});
}

huddle_status huddle_alltoallv(huddle_group* group, const void* in, void* out,
                               const size_t* in_counts, const size_t* out_counts,
                               huddle_dtype dtype, const huddle_call_options* options,
                               huddle_request** request) {
  return uneven_call(__func__, group, request, {Collective::kAlltoall, options, dtype}, in, out,
                     in_counts, out_counts);
}

huddle_status huddle_allreduce_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                         size_t tensor_count, huddle_dtype dtype, huddle_op op,
                                         const huddle_call_options* options,
                                         huddle_request** request) {
  return collective(__func__, group, request, {Collective::kAllreduce, options, dtype, op},
                    describe_coalesced, tensors, tensor_count);
}

huddle_status huddle_reduce_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                      size_t tensor_count, huddle_dtype dtype, huddle_op op,
                                      int root, const huddle_call_options* options,
                                      huddle_request** request) {
  return collective(__func__, group, request, {Collective::kReduce, options, dtype, op, root},
                    describe_coalesced, tensors, tensor_count);
}

huddle_status huddle_broadcast_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                         size_t tensor_count, huddle_dtype dtype, int root,
                                         const huddle_call_options* options,
                                         huddle_request** request) {
  return collective(__func__, group, request, {Collective::kBroadcast, options, dtype, {}, root},
                    describe_coalesced, tensors, tensor_count);
}

huddle_status huddle_allgather_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                         size_t tensor_count, huddle_dtype dtype,
                                         const huddle_call_options* options,
                                         huddle_request** request) {
  return collective(__func__, group, request, {Collective::kAllgather, options, dtype},
                    describe_coalesced, tensors, tensor_count);
}

huddle_status huddle_reduce_scatter_coalesced(huddle_group* group, const huddle_tensor* tensors,
                                              size_t tensor_count, huddle_dtype dtype, huddle_op op,
                                              const huddle_call_options* options,
                                              huddle_request** request) {
  return collective(__func__, group, request, {Collective::kReduceScatter, options, dtype, op},
                    describe_coalesced, tensors, tensor_count);
}

huddle_status huddle_barrier(huddle_group* group, const huddle_call_options* options,
                             huddle_request** request) {
  return dense_call(__func__, group, request, {{Collective::kBarrier, options}});
}

huddle_status huddle_sparse_allreduce(huddle_group* group, const huddle_sparse_tensor* in,
                                      huddle_sparse_tensor** out, huddle_dtype dtype, huddle_op op,
                                      const huddle_call_options* options,
                                      huddle_request** request) {
  if (out != nullptr) *out = nullptr;
  return collective(__func__, group, request, {Collective::kSparseAllreduce, options, dtype, op},
                    [&](CollectiveCall& call, Caller) { describe_sparse(call, in, out); });
}

void huddle_sparse_free(huddle_sparse_tensor* tensor) { client::free_sparse(tensor); }

huddle_status huddle_enqueue(huddle_group* group, const huddle_hooks* hooks,
                             huddle_request** request) {
  const huddle_status status =
      client::start(__func__, group, request, [&](const client::Group& joined) {
        auto call = std::make_shared<QueuedCall>();
        call->hooks =
            std::make_unique<client::Hooks>(client::required(hooks, "huddle_enqueue", "hooks"));
        if (!call->hooks->has_ranges()) {
          call->hooks->start(*call, joined.rank(), joined.size());
          call->hooks->stage = client::Hooks::Stage::kStarted;
        }
        return call;
      });
  // The finish hook is told of any error.
  if (request != nullptr && *request != nullptr) (*request)->has_reported_error = true;
  return status;
}

huddle_status huddle_send(huddle_group* group, const void* in, size_t count, huddle_dtype dtype,
                          int destination, int64_t tag, const huddle_call_options* options,
                          huddle_request** request) {
  return p2p_call(__func__, group, request,
                  {true, const_cast<void*>(in), count, dtype, destination, tag, nullptr, options});
}

huddle_status huddle_recv(huddle_group* group, void* out, size_t count, huddle_dtype dtype,
                          int source, int64_t tag, int* sender, const huddle_call_options* options,
                          huddle_request** request) {
  return p2p_call(__func__, group, request,
                  {false, out, count, dtype, source, tag, sender, options});
}
