// The calls that take several tensors from each rank. The C call uses one of them, and the others
// are folded into it before or copied from it after.
#include "python/pytorch/descriptions.h"
#include "python/pytorch/element_type.h"

namespace huddle::pytorch {
namespace {

void fold_into(const at::Tensor& total, const at::Tensor& part, c10d::ReduceOp::RedOpType op) {
  const at::Tensor other = part.to(total.device());
  switch (op) {
    case c10d::ReduceOp::PRODUCT:
      total.mul_(other);
      break;
    case c10d::ReduceOp::MIN:
      total.copy_(total.minimum(other));
      break;
    case c10d::ReduceOp::MAX:
      total.copy_(total.maximum(other));
      break;
    case c10d::ReduceOp::BAND:
      total.bitwise_and_(other);
      break;
    case c10d::ReduceOp::BOR:
      total.bitwise_or_(other);
      break;
    case c10d::ReduceOp::BXOR:
      total.bitwise_xor_(other);
      break;
    default:
      total.add_(other);
  }
}

}  // namespace

void describe_list_allreduce(TensorCall& call, RankAndSize self, at::TensorList tensors,
                             const c10d::ReduceOp& op) {
  if (tensors.empty()) reject("no tensors");
  const at::Tensor& first = tensors.front();
  for (const at::Tensor& other : tensors.slice(1)) call.mirrors(first, other);
  if (tensors.size() > 1) {
    call.set_preparation([first, others = tensors.slice(1).vec(), kind = op.op_] {
      for (const at::Tensor& other : others) fold_into(first, other, kind);
    });
  }
  if (first.is_sparse()) {
    describe_sparse_allreduce(call, first, op);
  } else {
    describe_allreduce(call, self, first, op, /*is_coalesced=*/false);
  }
}

void describe_list_broadcast(TensorCall& call, RankAndSize self, at::TensorList tensors, int root,
                             std::int64_t root_tensor) {
  const auto chosen = static_cast<std::size_t>(root_tensor);
  if (chosen >= tensors.size()) {
    reject("the root tensor ", root_tensor, " of a list of ", tensors.size());
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (i != chosen) call.mirrors(tensors[chosen], tensors[i]);
  }
  describe_broadcast(call, self, tensors[chosen], root);
}

void describe_list_allgather(TensorCall& call, RankAndSize self, at::TensorList inputs,
                             const std::vector<std::vector<at::Tensor>>& outputs) {
  if (inputs.empty() || outputs.size() != inputs.size()) {
    reject(outputs.size(), " lists of outputs for ", inputs.size(), " inputs");
  }
  const std::vector<at::Tensor>& first = outputs.front();
  if (inputs.size() == 1) {
    return describe_allgather(call, self,
                              {{inputs.front(), RankTensors::listed(first, self, "an output")}});
  }
  const std::size_t blocks = inputs.size() * static_cast<std::size_t>(self.size);
  const std::int64_t each = inputs.front().numel();
  const auto check_even = [&](at::TensorList tensors) {
    for (const at::Tensor& it : tensors) {
      if (it.numel() != each) reject("tensors of both ", each, " and ", it.numel(), " elements");
    }
  };
  check_even(inputs);
  for (const std::vector<at::Tensor>& list : outputs) {
    if (list.size() != blocks) reject("a list of ", list.size(), " outputs instead of ", blocks);
    check_even(list);
    for (std::size_t i = 0; &list != &first && i < blocks; ++i) call.mirrors(first[i], list[i]);
  }
  const at::ScalarType type = inputs.front().scalar_type();
  const ElementType element(type);
  const Operand* in = call.reads(inputs, type);
  const Operand* out = call.writes(first, type);
  call.set_issuer([=, count = element.count(each) * inputs.size()](CommonArgs args) {
    return huddle_allgather(args.group, in->data(), out->data(), count, element.dtype(),
                            args.options, args.request);
  });
  for (const std::vector<at::Tensor>& list : outputs) {
    for (const at::Tensor& output : list) call.tell_autograd_of_write(output);
  }
}

}  // namespace huddle::pytorch
