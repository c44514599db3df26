// Turns the tensors of each c10d call into a call of the C API. Every function here throws a
// Mistake if its arguments do not fit together. Only numbers of elements are compared, not shapes.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "python/pytorch/tensor_call.h"

namespace huddle::pytorch {

/// This process's rank in a group, and the group's size.
struct RankAndSize {
  int rank;
  int size;
};

/// A block of data for each rank, given as a list of tensors or as one tensor that holds them all.
/// `role` names it in errors, as in "an output".
struct RankTensors {
  /// From a list that has one tensor for each rank.
  static RankTensors listed(at::TensorList list, RankAndSize self, const char* role);
  /// From one tensor that is cut along its first dimension. If `splits` is empty, the blocks are
  /// equal.
  static RankTensors split(const at::Tensor& whole, at::IntArrayRef splits, RankAndSize self,
                           const char* role);
  /// From one tensor in which every block has `each` elements.
  static RankTensors equal(const at::Tensor& whole, std::int64_t each, RankAndSize self,
                           const char* role);

  std::vector<at::Tensor> parts;
  /// The number of elements in each rank's block.
  std::vector<std::int64_t> elements;
};

/// The two sides of a gather, a scatter or the like: this rank's block, and all ranks' blocks. A
/// coalesced call has several such pairs.
struct TensorPair {
  at::Tensor one;
  RankTensors all;
};

/// Returns the only element, for the calls in which Gloo too takes one tensor from each rank.
template <class Element>
const Element& only(const std::vector<Element>& list) {
  if (list.size() != 1)
    reject("a list of ", list.size(), ", but this call takes one from each rank");
  return list.front();
}

/// `is_coalesced` says whether the caller used the coalesced form, even for a single tensor.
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
/// In a gather and a scatter, `tensors.all` is empty except on the root.
void describe_gather(TensorCall& call, const TensorPair& tensors, int root);
void describe_scatter(TensorCall& call, const TensorPair& tensors, int root);
void describe_alltoall(TensorCall& call, const RankTensors& in, const RankTensors& out);
/// Three of ProcessGroup's methods take several tensors from each rank, as from a rank with several
/// GPUs. These functions describe them, with one tensor or more.
void describe_list_allreduce(TensorCall& call, RankAndSize self, at::TensorList tensors,
                             const c10d::ReduceOp& op);
void describe_list_broadcast(TensorCall& call, RankAndSize self, at::TensorList tensors, int root,
                             std::int64_t root_tensor);
/// Each list of outputs gets all inputs of rank 0, then all of rank 1, and so on.
void describe_list_allgather(TensorCall& call, RankAndSize self, at::TensorList inputs,
                             const std::vector<std::vector<at::Tensor>>& outputs);
void describe_send(TensorCall& call, const at::Tensor& tensor, int destination, int tag);
void describe_receive(TensorCall& call, const at::Tensor& tensor, int source, int tag);

}  // namespace huddle::pytorch
