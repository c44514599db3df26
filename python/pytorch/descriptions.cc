#include "python/pytorch/descriptions.h"

#include <algorithm>
#include <numeric>

#include "python/pytorch/element_type.h"

namespace huddle::pytorch {
namespace {

/// A huddle_tensor whose pointers are not known yet.
struct Buffers {
  const Operand* in;
  const Operand* out;
  std::size_t count;
};

using BufferList = c10::SmallVector<Buffers, 1>;

std::vector<huddle_tensor> resolve(const BufferList& list) {
  std::vector<huddle_tensor> tensors;
  tensors.reserve(list.size());
  for (const Buffers& it : list) tensors.push_back({it.in->data(), it.out->data(), it.count});
  return tensors;
}

std::vector<std::size_t> counts_of(const RankTensors& blocks, const ElementType& element) {
  std::vector<std::size_t> counts;
  counts.reserve(blocks.elements.size());
  for (const std::int64_t each : blocks.elements) counts.push_back(element.count(each));
  return counts;
}

/// Whether every block is as long as this rank's tensor. Only some collectives take uneven blocks.
bool is_even(const TensorPair& pair) {
  const std::vector<std::int64_t>& all = pair.all.elements;
  return std::all_of(all.begin(), all.end(), [&](auto it) { return it == pair.one.numel(); });
}

void check_block(const TensorPair& pair, std::size_t rank) {
  if (pair.all.elements[rank] == pair.one.numel()) return;
  reject("a tensor of ", pair.one.numel(), " elements, but a list whose entry ", rank, " has ",
         pair.all.elements[rank]);
}

void check_even(const TensorPair& pair) {
  for (std::size_t rank = 0; rank < pair.all.elements.size(); ++rank) check_block(pair, rank);
}

/// Returns the counts for a v form of the C API, or none if the blocks are even.
std::vector<std::size_t> uneven_counts(const std::vector<TensorPair>& tensors, RankAndSize self,
                                       const ElementType& element) {
  if (tensors.size() == 1 && !is_even(tensors.front())) {
    check_block(tensors.front(), static_cast<std::size_t>(self.rank));
    return counts_of(tensors.front().all, element);
  }
  for (const TensorPair& pair : tensors) check_even(pair);
  return {};
}

huddle_op take_op(TensorCall& call, const ElementType& element, const c10d::ReduceOp& op) {
  call.set_scale(scale_of(op));
  return element.op(op);
}

/// The weight of one rank's tensor in a reduction. As in Gloo, it is 1 for ops that are not sums.
double weight_in(const c10d::ReduceOp& op, RankAndSize self) {
  return op.op_ == c10d::ReduceOp::AVG ? 1.0 / self.size : scale_of(op);
}

/// The block of a reduce-scatter's input that goes into this rank's own output. It may be undefined
/// if autograd does not need it.
at::Tensor own_block(const TensorPair& pair, RankAndSize self) {
  const std::vector<at::Tensor>& parts = pair.all.parts;
  if (parts.size() > 1) return parts[static_cast<std::size_t>(self.rank)];
  if (!parts.front().requires_grad() || !at::GradMode::is_enabled()) return {};
  const std::int64_t count = pair.one.numel();
  return parts.front().flatten().narrow(0, self.rank * count, count);
}

}  // namespace

RankTensors RankTensors::listed(at::TensorList list, RankAndSize self, const char* role) {
  if (list.size() != static_cast<std::size_t>(self.size)) {
    reject(role, " list of ", list.size(), " tensors, but the group has ", self.size, " ranks");
  }
  RankTensors blocks{list.vec(), {}};
  for (const at::Tensor& tensor : list) blocks.elements.push_back(tensor.numel());
  return blocks;
}

RankTensors RankTensors::equal(const at::Tensor& whole, std::int64_t each, RankAndSize self,
                               const char* role) {
  if (whole.numel() != each * self.size) {
    reject(role, " of ", whole.numel(), " elements, but ", self.size, " ranks with ", each,
           " each need ", each * self.size);
  }
  return {{whole}, std::vector<std::int64_t>(static_cast<std::size_t>(self.size), each)};
}

RankTensors RankTensors::split(const at::Tensor& whole, at::IntArrayRef splits, RankAndSize self,
                               const char* role) {
  const std::int64_t rows = whole.dim() == 0 ? 1 : whole.size(0);
  if (splits.empty()) {
    if (rows % self.size != 0) {
      reject(role, " of ", rows, " rows, which ", self.size, " ranks cannot share equally");
    }
    return equal(whole, whole.numel() / self.size, self, role);
  }
  if (splits.size() != static_cast<std::size_t>(self.size)) {
    reject(role, " with ", splits.size(), " split sizes, but the group has ", self.size, " ranks");
  }
  const auto is_possible = [&](std::int64_t it) { return it >= 0 && it <= rows; };
  if (!std::all_of(splits.begin(), splits.end(), is_possible) ||
      std::accumulate(splits.begin(), splits.end(), std::int64_t{0}) != rows) {
    reject(role, " of ", rows, " rows, with the split sizes ", splits);
  }
  RankTensors blocks{{whole}, {}};
  const std::int64_t row = rows == 0 ? 0 : whole.numel() / rows;
  for (const std::int64_t each : splits) blocks.elements.push_back(each * row);
  return blocks;
}

void describe_allreduce(TensorCall& call, RankAndSize self, at::TensorList tensors,
                        const c10d::ReduceOp& op, bool is_coalesced) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().scalar_type();
  const ElementType element(type);
  BufferList list;
  for (const at::Tensor& tensor : tensors) {
    const Operand* data = call.updates(tensor, type);
    list.push_back({data, data, element.count(tensor.numel())});
  }
  if (list.size() > 1) call.keep_operands_apart();
  call.set_issuer([list = std::move(list), dtype = element.dtype(),
                   reduce_op = take_op(call, element, op)](CommonArgs args) {
    if (list.size() > 1) {
      return huddle_allreduce_coalesced(args.group, resolve(list).data(), list.size(), dtype,
                                        reduce_op, args.options, args.request);
    }
    const Buffers& it = list.front();
    return huddle_allreduce(args.group, it.in->data(), it.out->data(), it.count, dtype, reduce_op,
                            args.options, args.request);
  });
  if (!is_coalesced && op.op_ != c10d::ReduceOp::AVG) return;
  for (const at::Tensor& it : tensors)
    call.tell_autograd_of_write(it, {.by_itself = weight_in(op, self)});
}

void describe_reduce(TensorCall& call, RankAndSize self, const at::Tensor& tensor,
                     const c10d::ReduceOp& op, int root) {
  const at::ScalarType type = tensor.scalar_type();
  const ElementType element(type);
  const Operand* data = self.rank == root ? call.updates(tensor, type) : call.reads(tensor, type);
  const huddle_op reduce_op = take_op(call, element, op);
  call.set_issuer([=, count = element.count(tensor.numel())](CommonArgs args) {
    return huddle_reduce(args.group, data->data(), data->data(), count, element.dtype(), reduce_op,
                         root, args.options, args.request);
  });
  if (self.rank == root && reduce_op == HUDDLE_AVG) {
    call.tell_autograd_of_write(tensor, {.by_itself = weight_in(op, self)});
  }
}

void describe_broadcast(TensorCall& call, RankAndSize self, const at::Tensor& tensor, int root) {
  const at::ScalarType type = tensor.scalar_type();
  const ElementType element(type);
  const Operand* data = self.rank == root ? call.reads(tensor, type) : call.writes(tensor, type);
  call.set_issuer([=, count = element.count(tensor.numel())](CommonArgs args) {
    return huddle_broadcast(args.group, data->data(), data->data(), count, element.dtype(), root,
                            args.options, args.request);
  });
}

void describe_allgather(TensorCall& call, RankAndSize self,
                        const std::vector<TensorPair>& tensors) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().one.scalar_type();
  const ElementType element(type);
  BufferList list;
  for (const TensorPair& it : tensors) {
    list.push_back(
        {call.reads(it.one, type), call.writes(it.all.parts, type), element.count(it.one.numel())});
  }
  list.size() > 1 ? call.keep_operands_apart() : call.pass_lists_by_block();
  call.set_issuer([list = std::move(list), counts = uneven_counts(tensors, self, element),
                   dtype = element.dtype()](CommonArgs args) {
    if (list.size() > 1) {
      return huddle_allgather_coalesced(args.group, resolve(list).data(), list.size(), dtype,
                                        args.options, args.request);
    }
    const Buffers& it = list.front();
    return counts.empty() ? huddle_allgather(args.group, it.in->data(), it.out->data(), it.count,
                                             dtype, args.options, args.request)
                          : huddle_allgatherv(args.group, it.in->data(), it.out->data(),
                                              counts.data(), dtype, args.options, args.request);
  });
  for (const TensorPair& it : tensors) {
    for (const at::Tensor& output : it.all.parts) call.tell_autograd_of_write(output);
  }
}

void describe_reduce_scatter(TensorCall& call, RankAndSize self,
                             const std::vector<TensorPair>& tensors, const c10d::ReduceOp& op) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().one.scalar_type();
  const ElementType element(type);
  BufferList list;
  for (const TensorPair& it : tensors) {
    list.push_back(
        {call.reads(it.all.parts, type), call.writes(it.one, type), element.count(it.one.numel())});
  }
  list.size() > 1 ? call.keep_operands_apart() : call.pass_lists_by_block();
  call.set_issuer([list = std::move(list), counts = uneven_counts(tensors, self, element),
                   dtype = element.dtype(),
                   reduce_op = take_op(call, element, op)](CommonArgs args) {
    if (list.size() > 1) {
      return huddle_reduce_scatter_coalesced(args.group, resolve(list).data(), list.size(), dtype,
                                             reduce_op, args.options, args.request);
    }
    const Buffers& it = list.front();
    return counts.empty()
               ? huddle_reduce_scatter(args.group, it.in->data(), it.out->data(), it.count, dtype,
                                       reduce_op, args.options, args.request)
               : huddle_reduce_scatterv(args.group, it.in->data(), it.out->data(), counts.data(),
                                        dtype, reduce_op, args.options, args.request);
  });
  for (const TensorPair& it : tensors) {
    call.tell_autograd_of_write(it.one,
                                {.source = own_block(it, self), .by_source = weight_in(op, self)});
  }
}

void describe_gather(TensorCall& call, const TensorPair& tensors, int root) {
  const at::ScalarType type = tensors.one.scalar_type();
  const ElementType element(type);
  const Operand* in = call.reads(tensors.one, type);
  const Operand* out = call.writes(tensors.all.parts, type);
  check_even(tensors);
  call.pass_lists_by_block();
  call.set_issuer([=, count = element.count(tensors.one.numel())](CommonArgs args) {
    return huddle_gather(args.group, in->data(), out->data(), count, element.dtype(), root,
                         args.options, args.request);
  });
  for (const at::Tensor& output : tensors.all.parts) call.tell_autograd_of_write(output);
}

void describe_scatter(TensorCall& call, const TensorPair& tensors, int root) {
  const at::ScalarType type = tensors.one.scalar_type();
  const ElementType element(type);
  const Operand* in = call.reads(tensors.all.parts, type);
  const Operand* out = call.writes(tensors.one, type);
  check_even(tensors);
  call.pass_lists_by_block();
  call.set_issuer([=, count = element.count(tensors.one.numel())](CommonArgs args) {
    return huddle_scatter(args.group, in->data(), out->data(), count, element.dtype(), root,
                          args.options, args.request);
  });
}

void describe_alltoall(TensorCall& call, const RankTensors& in, const RankTensors& out) {
  const at::ScalarType type = in.parts.front().scalar_type();
  const ElementType element(type);
  const Operand* from = call.reads(in.parts, type);
  const Operand* into = call.writes(out.parts, type);
  call.pass_lists_by_block();
  // This always uses the v form, because other ranks' blocks may be uneven even if this rank's are
  // even.
  call.set_issuer(
      [=, sent = counts_of(in, element), received = counts_of(out, element)](CommonArgs args) {
        return huddle_alltoallv(args.group, from->data(), into->data(), sent.data(),
                                received.data(), element.dtype(), args.options, args.request);
      });
}

void describe_send(TensorCall& call, const at::Tensor& tensor, int destination, int tag) {
  const ElementType element(tensor.scalar_type());
  const Operand* data = call.reads(tensor, tensor.scalar_type());
  call.set_issuer([=, count = element.count(tensor.numel())](CommonArgs args) {
    return huddle_send(args.group, data->data(), count, element.dtype(), destination, tag,
                       args.options, args.request);
  });
}

void describe_receive(TensorCall& call, const at::Tensor& tensor, int source, int tag) {
  const ElementType element(tensor.scalar_type());
  const Operand* data = call.writes(tensor, tensor.scalar_type());
  call.set_issuer(
      [=, count = element.count(tensor.numel()), sender = &call.sender](CommonArgs args) {
        return huddle_recv(args.group, data->data(), count, element.dtype(), source, tag, sender,
                           args.options, args.request);
      });
}

}  // namespace huddle::pytorch
