// Turns the tensors of each c10d call into a call of the C API. All of these throw a Mistake for
// arguments that do not fit together. Only numbers of elements count, never shapes.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "python/native/tensor_call.h"

namespace huddle::pytorch {

struct RankAndSize {
  int rank;
  int size;
};

/// A tensor for each rank, or one tensor that holds them all.
struct RankTensors {
  static RankTensors listed(at::TensorList list, RankAndSize self, const char* role);
  /// `splits` are along the first dimension, and if there are none, the blocks are equal.
  static RankTensors split(const at::Tensor& whole, at::IntArrayRef splits, RankAndSize self,
                           const char* role);
  /// Each of `each` elements.
  static RankTensors equal(const at::Tensor& whole, std::int64_t each, RankAndSize self,
                           const char* role);

  std::vector<at::Tensor> parts;
  std::vector<std::int64_t> elements;
};

/// One tensor of a coalesced call: this rank's block, and all ranks' blocks.
struct TensorPair {
  at::Tensor one;
  RankTensors all;
};

/// c10d passes lists where there was once a tensor for each GPU.
template <class Element>
const Element& only(const std::vector<Element>& list) {
  if (list.size() != 1) reject("a list of ", list.size(), ", but Huddle takes one for each rank");
  return list.front();
}

/// `is_coalesced` says which form the caller used, however many tensors there are.
void describe_allreduce(TensorCall& call, RankAndSize self, at::TensorList tensors,
                        const c10d::ReduceOp& op, bool is_coalesced);
void describe_sparse_allreduce(TensorCall& call, const at::Tensor& tensor,
                               const c10d::ReduceOp& op);
void describe_reduce(TensorCall& call, RankAndSize self, const at::Tensor& tensor,
                     const c10d::ReduceOp& op, int root);
void describe_broadcast(TensorCall& call, RankAndSize self, const at::Tensor& tensor, int root);
void describe_allgather(TensorCall& call, RankAndSize self, const std::vector<TensorPair>& tensors);
void describe_reduce_scatter(TensorCall& call, RankAndSize self,
                             const std::vector<TensorPair>& tensors, const c10d::ReduceOp& op);
/// Only the root has `all`.
void describe_gather(TensorCall& call, const TensorPair& tensors, int root);
void describe_scatter(TensorCall& call, const TensorPair& tensors, int root);
void describe_alltoall(TensorCall& call, const RankTensors& in, const RankTensors& out);
void describe_send(TensorCall& call, const at::Tensor& tensor, int destination, int tag);
void describe_receive(TensorCall& call, const at::Tensor& tensor, int source, int tag);

}  // namespace huddle::pytorch
