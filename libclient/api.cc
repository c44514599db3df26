// The C API: checks handles, and turns exceptions into statuses.
#include <huddle/huddle.h>

#include <memory>

#include "libclient/boundary.h"
#include "libclient/join.h"

namespace client = huddle::client;
using client::guarded;
using client::last_error;
using client::required;
using huddle::shm::concat;
using huddle::shm::Error;

struct huddle_group {
  std::shared_ptr<client::Group> group;
  unsigned fork_depth = client::fork_depth();
};

struct huddle_request {
  std::shared_ptr<client::Call> call;
  /// Expires when the group is left, by which time the call has ended.
  std::weak_ptr<client::Group> group;
  unsigned fork_depth = client::fork_depth();
};

namespace {

template <class Handle>
Handle& usable(Handle* pointer, const char* function, const char* parameter) {
  Handle& handle = required(pointer, function, parameter);
  if (handle.fork_depth != client::fork_depth()) {
    throw Error(HUDDLE_ERROR_ARGUMENT,
                concat(function, " was passed a ", parameter,
                       " that belongs to the process that this one was forked from"));
  }
  return handle;
}

/// A copy, so that the group outlives this function if another thread leaves it meanwhile.
std::shared_ptr<client::Group> group_of(huddle_group* handle, const char* function) {
  return usable(handle, function, "group").group;
}

template <class Describe>
huddle_status collective(const char* function, huddle::shm::Collective kind, huddle_group* handle,
                         huddle_request** request, const Describe& describe) {
  return guarded([&] {
    if (request != nullptr) *request = nullptr;
    const auto group = group_of(handle, function);
    const auto call = std::make_shared<client::Call>();
    call->signature.collective = kind;
    try {
      describe(*call);
    } catch (const Error& error) {
      const int rank = group->identity().rank;
      call->rejection = Error(error.status, concat("rank ", rank, " passed ", error.message), rank);
      call->in = call->out = {};
    }
    std::unique_ptr<huddle_request> ticket(request != nullptr ? new huddle_request{call, group}
                                                              : nullptr);
    group->submit(call, /*block=*/request == nullptr);
    if (request != nullptr) {
      *request = ticket.release();
    } else if (call->error) {
      throw Error(*call->error);
    }
  });
}

/// Whether the call has ended by the deadline.
bool ended(const huddle_request& request, huddle::shm::Time deadline) {
  if (request.call->done) return true;
  const auto group = request.group.lock();
  return group ? group->wait(*request.call, deadline) : request.call->done.load();
}

}  // namespace

huddle_status huddle_join(const huddle_join_options* options, huddle_group** group) {
  return guarded([&] {
    required(group, "huddle_join", "group") = nullptr;
    *group = new huddle_group{client::join(options)};
  });
}

huddle_status huddle_leave(huddle_group* group) {
  return guarded([&] {
    const std::unique_ptr<huddle_group> handle(&usable(group, "huddle_leave", "group"));
    handle->group->leave();
  });
}

huddle_status huddle_abort(huddle_group* group) {
  return guarded([&] { group_of(group, "huddle_abort")->abort(); });
}

int huddle_rank(const huddle_group* group) {
  return group != nullptr ? group->group->identity().rank : -1;
}

int huddle_size(const huddle_group* group) {
  return group != nullptr ? group->group->identity().size : -1;
}

huddle_status huddle_alloc(size_t bytes, void** memory) {
  return guarded([&] {
    required(memory, "huddle_alloc", "result") = nullptr;
    try {
      *memory = client::allocate(bytes);
    } catch (const Error& error) {
      throw error.about("huddle_alloc");
    }
  });
}

huddle_status huddle_free(void* memory) {
  return guarded([&] { client::deallocate(memory); });
}

huddle_status huddle_allreduce(huddle_group* group, const void* in, void* out, size_t count,
                               huddle_dtype dtype, huddle_op op, const huddle_call_options* options,
                               huddle_request** request) {
  return collective(__func__, huddle::shm::Collective::kAllreduce, group, request,
                    [&](client::Call& call) {
                      client::describe_allreduce(call, in, out, count, dtype, op, options);
                    });
}

huddle_status huddle_barrier(huddle_group* group, const huddle_call_options* options,
                             huddle_request** request) {
  return collective(__func__, huddle::shm::Collective::kBarrier, group, request,
                    [&](client::Call& call) { client::describe_barrier(call, options); });
}

huddle_status huddle_test(huddle_request* request, int* done) {
  return guarded([&] {
    required(done, "huddle_test", "result") = 0;
    *done = ended(usable(request, "huddle_test", "request"), huddle::shm::Time()) ? 1 : 0;
    if (*done != 0 && request->call->error) throw Error(*request->call->error);
  });
}

huddle_status huddle_wait(huddle_request* request, int64_t timeout_ms) {
  return guarded([&] {
    const auto deadline = huddle::shm::deadline_after(huddle::shm::Clock::now(), timeout_ms);
    if (!ended(usable(request, "huddle_wait", "request"), deadline)) {
      throw Error(HUDDLE_PENDING,
                  concat(name(request->call->signature.collective), " #", request->call->number + 1,
                         " is still pending after ", huddle::shm::in_seconds(timeout_ms)));
    }
    if (request->call->error) throw Error(*request->call->error);
  });
}

void huddle_request_free(huddle_request* request) {
  // A forked child leaves its parent's objects alone: their locks may be held for good.
  if (request == nullptr || request->fork_depth != client::fork_depth()) return;
  guarded([&] {
    const std::unique_ptr<huddle_request> handle(request);
    if (handle->call->done) return;
    if (const auto group = handle->group.lock()) group->adopt(*handle->call);
  });
}

const char* huddle_last_error(void) { return last_error.what(); }

int huddle_last_culprit(void) { return last_error.culprit; }

const char* huddle_status_name(huddle_status status) { return huddle::shm::status_name(status); }

const char* huddle_version(void) { return HUDDLE_RELEASE; }
