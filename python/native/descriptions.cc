#include "python/native/descriptions.h"

#include <algorithm>
#include <numeric>

#include "python/native/elements.h"

namespace huddle::pytorch {
namespace {

/// A huddle_tensor whose pointers are not known yet.
struct Buffers {
  const Operand* in;
  const Operand* out;
  std::size_t count;
};

std::vector<huddle_tensor> resolve(const std::vector<Buffers>& list) {
  std::vector<huddle_tensor> tensors;
  tensors.reserve(list.size());
  for (const Buffers& it : list) tensors.push_back({it.in->data(), it.out->data(), it.count});
  return tensors;
}

std::vector<std::size_t> counts_of(const Blocks& blocks, const Elements& elements) {
  std::vector<std::size_t> counts;
  counts.reserve(blocks.elements.size());
  for (const std::int64_t each : blocks.elements) counts.push_back(elements.count(each));
  return counts;
}

/// Whether every block is as long as this rank's tensor. Only some calls take ones that are not.
bool is_even(const Pairing& pairing) {
  const std::vector<std::int64_t>& all = pairing.all.elements;
  return std::all_of(all.begin(), all.end(), [&](auto it) { return it == pairing.one.numel(); });
}

void check_block(const Pairing& pairing, std::size_t rank) {
  if (pairing.all.elements[rank] == pairing.one.numel()) return;
  reject("a tensor of ", pairing.one.numel(), " elements, but a list whose entry ", rank, " has ",
         pairing.all.elements[rank]);
}

void check_even(const Pairing& pairing) {
  for (std::size_t rank = 0; rank < pairing.all.elements.size(); ++rank) check_block(pairing, rank);
}

/// The counts for a v form, or none if the blocks are even.
std::vector<std::size_t> uneven_counts(const std::vector<Pairing>& tensors, Place place,
                                       const Elements& elements) {
  if (tensors.size() == 1 && !is_even(tensors.front())) {
    check_block(tensors.front(), static_cast<std::size_t>(place.rank));
    return counts_of(tensors.front().all, elements);
  }
  for (const Pairing& pairing : tensors) check_even(pairing);
  return {};
}

huddle_op take_op(Call& call, const Elements& elements, const c10d::ReduceOp& op) {
  call.set_scale(scale_of(op));
  return elements.op(op);
}

/// The weight of one rank's tensor in a reduction. As with Gloo, it is 1 for ops that are no sum.
double weight_in(const c10d::ReduceOp& op, Place place) {
  return op.op_ == c10d::ReduceOp::AVG ? 1.0 / place.size : scale_of(op);
}

/// The block of a reduce-scatter's input that goes into this rank's own output, if autograd cares.
at::Tensor own_block(const Pairing& pairing, Place place) {
  const std::vector<at::Tensor>& parts = pairing.all.parts;
  if (parts.size() > 1) return parts[static_cast<std::size_t>(place.rank)];
  if (!parts.front().requires_grad() || !at::GradMode::is_enabled()) return {};
  const std::int64_t count = pairing.one.numel();
  return parts.front().flatten().narrow(0, place.rank * count, count);
}

}  // namespace

Blocks Blocks::listed(at::TensorList list, Place place, const char* role) {
  if (list.size() != static_cast<std::size_t>(place.size)) {
    reject(role, " list of ", list.size(), " tensors, but the group has ", place.size, " ranks");
  }
  Blocks blocks{list.vec(), {}};
  for (const at::Tensor& tensor : list) blocks.elements.push_back(tensor.numel());
  return blocks;
}

Blocks Blocks::equal(const at::Tensor& whole, std::int64_t each, Place place, const char* role) {
  if (whole.numel() != each * place.size) {
    reject(role, " of ", whole.numel(), " elements, but ", place.size, " ranks with ", each,
           " each need ", each * place.size);
  }
  return {{whole}, std::vector<std::int64_t>(static_cast<std::size_t>(place.size), each)};
}

Blocks Blocks::split(const at::Tensor& whole, at::IntArrayRef splits, Place place,
                     const char* role) {
  const std::int64_t rows = whole.dim() == 0 ? 1 : whole.size(0);
  if (splits.empty()) {
    if (rows % place.size != 0) {
      reject(role, " of ", rows, " rows, which ", place.size, " ranks cannot share equally");
    }
    return equal(whole, whole.numel() / place.size, place, role);
  }
  if (splits.size() != static_cast<std::size_t>(place.size)) {
    reject(role, " with ", splits.size(), " split sizes, but the group has ", place.size, " ranks");
  }
  const auto is_possible = [&](std::int64_t it) { return it >= 0 && it <= rows; };
  if (!std::all_of(splits.begin(), splits.end(), is_possible) ||
      std::accumulate(splits.begin(), splits.end(), std::int64_t{0}) != rows) {
    reject(role, " of ", rows, " rows, with the split sizes ", splits);
  }
  Blocks blocks{{whole}, {}};
  const std::int64_t row = rows == 0 ? 0 : whole.numel() / rows;
  for (const std::int64_t each : splits) blocks.elements.push_back(each * row);
  return blocks;
}

void describe_allreduce(Call& call, Place place, at::TensorList tensors, const c10d::ReduceOp& op,
                        bool is_coalesced) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().scalar_type();
  const Elements elements(type);
  std::vector<Buffers> list;
  for (const at::Tensor& tensor : tensors) {
    const Operand* data = call.updates(tensor, type);
    list.push_back({data, data, elements.count(tensor.numel())});
  }
  if (list.size() > 1) call.keep_operands_apart();
  call.runs([list = std::move(list), dtype = elements.dtype(),
             how = take_op(call, elements, op)](Handles to) {
    if (list.size() > 1) {
      return huddle_allreduce_coalesced(to.group, resolve(list).data(), list.size(), dtype, how,
                                        to.options, to.request);
    }
    const Buffers& it = list.front();
    return huddle_allreduce(to.group, it.in->data(), it.out->data(), it.count, dtype, how,
                            to.options, to.request);
  });
  if (!is_coalesced && op.op_ != c10d::ReduceOp::AVG) return;
  for (const at::Tensor& it : tensors) call.shows_write(it, {.by_itself = weight_in(op, place)});
}

void describe_reduce(Call& call, Place place, const at::Tensor& tensor, const c10d::ReduceOp& op,
                     int root) {
  const at::ScalarType type = tensor.scalar_type();
  const Elements elements(type);
  const Operand* data = place.rank == root ? call.updates(tensor, type) : call.reads(tensor, type);
  const huddle_op how = take_op(call, elements, op);
  call.runs([=, count = elements.count(tensor.numel())](Handles to) {
    return huddle_reduce(to.group, data->data(), data->data(), count, elements.dtype(), how, root,
                         to.options, to.request);
  });
  if (place.rank == root && how == HUDDLE_AVG) {
    call.shows_write(tensor, {.by_itself = weight_in(op, place)});
  }
}

void describe_broadcast(Call& call, Place place, const at::Tensor& tensor, int root) {
  const at::ScalarType type = tensor.scalar_type();
  const Elements elements(type);
  const Operand* data = place.rank == root ? call.reads(tensor, type) : call.writes(tensor, type);
  call.runs([=, count = elements.count(tensor.numel())](Handles to) {
    return huddle_broadcast(to.group, data->data(), data->data(), count, elements.dtype(), root,
                            to.options, to.request);
  });
}

void describe_allgather(Call& call, Place place, const std::vector<Pairing>& tensors) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().one.scalar_type();
  const Elements elements(type);
  std::vector<Buffers> list;
  list.reserve(tensors.size());
  for (const Pairing& it : tensors) {
    list.push_back({call.reads(it.one, type), call.writes(it.all.parts, type),
                    elements.count(it.one.numel())});
  }
  if (list.size() > 1) call.keep_operands_apart();
  call.runs([list = std::move(list), counts = uneven_counts(tensors, place, elements),
             dtype = elements.dtype()](Handles to) {
    if (list.size() > 1) {
      return huddle_allgather_coalesced(to.group, resolve(list).data(), list.size(), dtype,
                                        to.options, to.request);
    }
    const Buffers& it = list.front();
    return counts.empty() ? huddle_allgather(to.group, it.in->data(), it.out->data(), it.count,
                                             dtype, to.options, to.request)
                          : huddle_allgatherv(to.group, it.in->data(), it.out->data(),
                                              counts.data(), dtype, to.options, to.request);
  });
  for (const Pairing& it : tensors) {
    for (const at::Tensor& output : it.all.parts) call.shows_write(output);
  }
}

void describe_reduce_scatter(Call& call, Place place, const std::vector<Pairing>& tensors,
                             const c10d::ReduceOp& op) {
  if (tensors.empty()) reject("no tensors");
  const at::ScalarType type = tensors.front().one.scalar_type();
  const Elements elements(type);
  std::vector<Buffers> list;
  list.reserve(tensors.size());
  for (const Pairing& it : tensors) {
    list.push_back({call.reads(it.all.parts, type), call.writes(it.one, type),
                    elements.count(it.one.numel())});
  }
  if (list.size() > 1) call.keep_operands_apart();
  call.runs([list = std::move(list), counts = uneven_counts(tensors, place, elements),
             dtype = elements.dtype(), how = take_op(call, elements, op)](Handles to) {
    if (list.size() > 1) {
      return huddle_reduce_scatter_coalesced(to.group, resolve(list).data(), list.size(), dtype,
                                             how, to.options, to.request);
    }
    const Buffers& it = list.front();
    return counts.empty()
               ? huddle_reduce_scatter(to.group, it.in->data(), it.out->data(), it.count, dtype,
                                       how, to.options, to.request)
               : huddle_reduce_scatterv(to.group, it.in->data(), it.out->data(), counts.data(),
                                        dtype, how, to.options, to.request);
  });
  for (const Pairing& it : tensors) {
    call.shows_write(it.one, {.source = own_block(it, place), .by_source = weight_in(op, place)});
  }
}

void describe_gather(Call& call, const Pairing& tensors, int root) {
  const at::ScalarType type = tensors.one.scalar_type();
  const Elements elements(type);
  const Operand* in = call.reads(tensors.one, type);
  const Operand* out = call.writes(tensors.all.parts, type);
  check_even(tensors);
  call.runs([=, count = elements.count(tensors.one.numel())](Handles to) {
    return huddle_gather(to.group, in->data(), out->data(), count, elements.dtype(), root,
                         to.options, to.request);
  });
  for (const at::Tensor& output : tensors.all.parts) call.shows_write(output);
}

void describe_scatter(Call& call, const Pairing& tensors, int root) {
  const at::ScalarType type = tensors.one.scalar_type();
  const Elements elements(type);
  const Operand* in = call.reads(tensors.all.parts, type);
  const Operand* out = call.writes(tensors.one, type);
  check_even(tensors);
  call.runs([=, count = elements.count(tensors.one.numel())](Handles to) {
    return huddle_scatter(to.group, in->data(), out->data(), count, elements.dtype(), root,
                          to.options, to.request);
  });
}

void describe_alltoall(Call& call, const Blocks& in, const Blocks& out) {
  const at::ScalarType type = in.parts.front().scalar_type();
  const Elements elements(type);
  const Operand* from = call.reads(in.parts, type);
  const Operand* into = call.writes(out.parts, type);
  // Always the v form: that this rank's blocks are even says nothing of the other ranks'.
  call.runs([=, sent = counts_of(in, elements), received = counts_of(out, elements)](Handles to) {
    return huddle_alltoallv(to.group, from->data(), into->data(), sent.data(), received.data(),
                            elements.dtype(), to.options, to.request);
  });
}

void describe_send(Call& call, const at::Tensor& tensor, int destination, int tag) {
  const Elements elements(tensor.scalar_type());
  const Operand* data = call.reads(tensor, tensor.scalar_type());
  call.runs([=, count = elements.count(tensor.numel())](Handles to) {
    return huddle_send(to.group, data->data(), count, elements.dtype(), destination, tag,
                       to.options, to.request);
  });
}

void describe_receive(Call& call, const at::Tensor& tensor, int source, int tag) {
  const Elements elements(tensor.scalar_type());
  const Operand* data = call.writes(tensor, tensor.scalar_type());
  call.runs([=, count = elements.count(tensor.numel()), sender = &call.sender](Handles to) {
    return huddle_recv(to.group, data->data(), count, elements.dtype(), source, tag, sender,
                       to.options, to.request);
  });
}

}  // namespace huddle::pytorch
