// The collectives, sends and receives of a group. <huddle/huddle.h> says what each one does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>

#include <huddle/huddle.h>
#include <huddle/detail/caller.hpp>
#include <huddle/detail/ranges.hpp>
#include <huddle/options.hpp>
#include <huddle/sparse.hpp>

namespace huddle {

/// The calls that a group can make. On a Group they block. On the result of Group::async() they
/// return at once, with a Request instead of void and a Future<T> instead of T.
///
/// Buffers are contiguous ranges: spans, vectors, arrays or Buffers. Calls that reduce need an
/// element type that has a dtype (see dtype_of). The other calls accept any trivially copyable
/// type, and send it as bytes if it has no dtype. If the dtype is known only at run time, pass
/// Group::handle() to the C API.
///
/// The lengths of the ranges replace the C API's count. If a length does not fit the other range,
/// the counts or the group's size, the call fails on every rank, and the group stays usable. A
/// range or a list that only the root needs is ignored on the other ranks, and may be empty there.
template <detail::Mode kMode>
class Calls {
  using Caller = detail::Caller<kMode>;
  using Done = typename Caller::Done;
  template <class T>
  using Result = typename Caller::template Result<T>;
  using Counts = std::span<const std::size_t>;

 public:
  // Collectives on whole vectors. The overloads that take one range work in place.

  template <detail::Numbers<kMode> In, detail::Output<kMode, In> Out>
  Done allreduce(In&& in, Out&& out, huddle_op op = HUDDLE_SUM, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_allreduce, {kOne, kOne}, in, out, op);
  }
  template <detail::Numbers<kMode> Data>
  Done allreduce(Data&& data, huddle_op op = HUDDLE_SUM,
                 const CallOptions& options = {}) requires detail::Writable<Data> {
    return allreduce(data, data, op, options);
  }

  template <detail::Numbers<kMode> In, detail::Output<kMode, In> Out>
  Done reduce(In&& in, Out&& out, huddle_op op, int root, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_reduce, {kOne, at(root, kOne)}, in, out, op, root);
  }
  template <detail::Numbers<kMode> Data>
  Done reduce(Data&& data, huddle_op op, int root,
              const CallOptions& options = {}) requires detail::Writable<Data> {
    return reduce(data, data, op, root, options);
  }

  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done broadcast(In&& in, Out&& out, int root, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_broadcast, {at(root, kOne), kOne}, in, out, root);
  }
  template <detail::Output<kMode> Data>
  Done broadcast(Data&& data, int root, const CallOptions& options = {}) {
    return broadcast(data, data, root, options);
  }

  Done barrier(const CallOptions& options = {}) {
    return call(__func__, options).issue(huddle_barrier);
  }

  // Collectives on blocks. The v forms take the length of each rank's block, in elements.

  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done allgather(In&& in, Out&& out, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_allgather, {kOne, kAll}, in, out);
  }
  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done allgatherv(In&& in, Out&& out, Counts counts, const CallOptions& options = {}) {
    return call(__func__, options).uneven(huddle_allgatherv, {kOne, kAll}, in, out, counts);
  }

  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done gather(In&& in, Out&& out, int root, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_gather, {kOne, at(root, kAll)}, in, out, root);
  }
  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done gatherv(In&& in, Out&& out, Counts counts, int root, const CallOptions& options = {}) {
    return call(__func__, options)
        .uneven(huddle_gatherv, {kOne, at(root, kAll)}, in, out, counts, root);
  }

  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done scatter(In&& in, Out&& out, int root, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_scatter, {at(root, kAll), kOne}, in, out, root);
  }
  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done scatterv(In&& in, Out&& out, Counts counts, int root, const CallOptions& options = {}) {
    return call(__func__, options)
        .uneven(huddle_scatterv, {at(root, kAll), kOne}, in, out, counts, root);
  }

  template <detail::Numbers<kMode> In, detail::Output<kMode, In> Out>
  Done reduce_scatter(In&& in, Out&& out, huddle_op op = HUDDLE_SUM,
                      const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_reduce_scatter, {kAll, kOne}, in, out, op);
  }
  template <detail::Numbers<kMode> In, detail::Output<kMode, In> Out>
  Done reduce_scatterv(In&& in, Out&& out, Counts counts, huddle_op op = HUDDLE_SUM,
                       const CallOptions& options = {}) {
    return call(__func__, options)
        .uneven(huddle_reduce_scatterv, {kAll, kOne}, in, out, counts, op);
  }

  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done alltoall(In&& in, Out&& out, const CallOptions& options = {}) {
    return call(__func__, options).even(huddle_alltoall, {kAll, kAll}, in, out);
  }
  template <detail::Input<kMode> In, detail::Output<kMode, In> Out>
  Done alltoallv(In&& in, Out&& out, Counts in_counts, Counts out_counts,
                 const CallOptions& options = {}) {
    return call(__func__, options).alltoallv(in, out, in_counts, out_counts);
  }

  // Coalesced collectives. Where the plain form takes a range, these take a list of ranges, such as
  // a vector of spans.

  template <detail::NumberLists<kMode> Ins, detail::Outputs<kMode, Ins> Outs>
  Done allreduce_coalesced(Ins&& ins, Outs&& outs, huddle_op op = HUDDLE_SUM,
                           const CallOptions& options = {}) {
    return call(__func__, options)
        .coalesced(huddle_allreduce_coalesced, {kOne, kOne}, ins, outs, op);
  }
  template <detail::NumberLists<kMode> List>
  Done allreduce_coalesced(List&& tensors, huddle_op op = HUDDLE_SUM,
                           const CallOptions& options = {}) requires detail::Outputs<List, kMode> {
    return allreduce_coalesced(tensors, tensors, op, options);
  }

  template <detail::NumberLists<kMode> Ins, detail::Outputs<kMode, Ins> Outs>
  Done reduce_coalesced(Ins&& ins, Outs&& outs, huddle_op op, int root,
                        const CallOptions& options = {}) {
    return call(__func__, options)
        .coalesced(huddle_reduce_coalesced, {kOne, at(root, kOne)}, ins, outs, op, root);
  }
  template <detail::NumberLists<kMode> List>
  Done reduce_coalesced(List&& tensors, huddle_op op, int root,
                        const CallOptions& options = {}) requires detail::Outputs<List, kMode> {
    return reduce_coalesced(tensors, tensors, op, root, options);
  }

  template <detail::Inputs<kMode> Ins, detail::Outputs<kMode, Ins> Outs>
  Done broadcast_coalesced(Ins&& ins, Outs&& outs, int root, const CallOptions& options = {}) {
    return call(__func__, options)
        .coalesced(huddle_broadcast_coalesced, {at(root, kOne), kOne}, ins, outs, root);
  }
  template <detail::Outputs<kMode> List>
  Done broadcast_coalesced(List&& tensors, int root, const CallOptions& options = {}) {
    return broadcast_coalesced(tensors, tensors, root, options);
  }

  template <detail::Inputs<kMode> Ins, detail::Outputs<kMode, Ins> Outs>
  Done allgather_coalesced(Ins&& ins, Outs&& outs, const CallOptions& options = {}) {
    return call(__func__, options).coalesced(huddle_allgather_coalesced, {kOne, kAll}, ins, outs);
  }

  template <detail::NumberLists<kMode> Ins, detail::Outputs<kMode, Ins> Outs>
  Done reduce_scatter_coalesced(Ins&& ins, Outs&& outs, huddle_op op = HUDDLE_SUM,
                                const CallOptions& options = {}) {
    return call(__func__, options)
        .coalesced(huddle_reduce_scatter_coalesced, {kAll, kOne}, ins, outs, op);
  }

  /// The memory that `in` refers to must stay valid until the call ends.
  template <detail::Number T>
  Result<SparseTensor<T>> sparse_allreduce(const SparseView<T>& in, huddle_op op = HUDDLE_SUM,
                                           const CallOptions& options = {}) {
    const std::size_t dims = std::max(in.sizes.size(), in.sparse_dims);
    const std::size_t entries = in.entries();
    const std::size_t row = detail::row_length(in.sizes, in.sparse_dims);
    Caller caller = call(__func__, options);
    caller.lengths().expect("sizes", in.sizes.size(), dims);
    caller.lengths().expect("indices", in.indices.size(), entries * in.sparse_dims);
    caller.lengths().expect("values", in.values.size(), detail::saturating_product(entries, row));
    const huddle_sparse_tensor plain{.struct_size = sizeof(huddle_sparse_tensor),
                                     .sparse_dims = in.sparse_dims,
                                     .dense_dims = dims - in.sparse_dims,
                                     .sizes = in.sizes.data(),
                                     .entries = entries,
                                     .indices = in.indices.data(),
                                     .values = in.values.data()};
    return Caller::template produce<SparseTensor<T>>([&](SparseTensor<T>& out) {
      return caller.issue(huddle_sparse_allreduce, &plain, &out.tensor_, dtype_of<T>, op);
    });
  }

  // Point-to-point calls. The sender's and the receiver's ranges must have the same length.

  template <detail::Input<kMode> In>
  Done send(In&& in, int destination, std::int64_t tag = 0, const CallOptions& options = {}) {
    using T = detail::Element<In>;
    return call(__func__, options)
        .issue(huddle_send, std::ranges::data(in), std::ranges::size(in) * detail::kUnits<T>,
               detail::kUnit<T>, destination, tag);
  }
  /// Returns the sender's rank, which is useful if `source` is HUDDLE_ANY_SOURCE.
  template <detail::Output<kMode> Out>
  Result<int> recv(Out&& out, int source, std::int64_t tag = 0, const CallOptions& options = {}) {
    using T = detail::Element<Out>;
    Caller caller = call(__func__, options);
    return Caller::template produce<int>([&](int& sender) {
      return caller.issue(huddle_recv, std::ranges::data(out),
                          std::ranges::size(out) * detail::kUnits<T>, detail::kUnit<T>, source, tag,
                          &sender);
    });
  }

 private:
  friend class Group;

  static constexpr detail::Holds kOne = detail::Holds::kOneBlock;
  static constexpr detail::Holds kAll = detail::Holds::kAllBlocks;

  explicit Calls(const std::shared_ptr<huddle_group>& group) : group_(group) {}

  Caller call(const char* name, const CallOptions& options) const {
    return {group_.lock(), name, options};
  }
  detail::Holds at(int root, detail::Holds holds) const {
    return huddle_rank(group_.lock().get()) == root ? holds : detail::Holds::kNothing;
  }

  /// This is a weak pointer, so that holding on to the result of async() does not stop the group
  /// from being left.
  std::weak_ptr<huddle_group> group_;
};

}  // namespace huddle
