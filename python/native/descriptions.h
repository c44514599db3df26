// Turns the tensors of each c10d call into a call of the C API. All of these throw a Mistake for
// arguments that do not fit together. Only numbers of elements count, never shapes.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "python/native/call.h"

namespace huddle::pytorch {

struct Place {
  int rank;
  int size;
};

/// A tensor for each rank, or one tensor that holds them all.
struct Blocks {
  static Blocks listed(at::TensorList list, Place place, const char* role);
  /// `splits` are along the first dimension, and if there are none, the blocks are equal.
  static Blocks split(const at::Tensor& whole, at::IntArrayRef splits, Place place,
                      const char* role);
  /// Each of `each` elements.
  static Blocks equal(const at::Tensor& whole, std::int64_t each, Place place, const char* role);

  std::vector<at::Tensor> parts;
  std::vector<std::int64_t> elements;
};

/// One tensor of a coalesced call: this rank's block, and all ranks' blocks.
struct Pairing {
  at::Tensor one;
  Blocks all;
};

/// c10d passes lists where there was once a tensor for each GPU.
template <class Element>
const Element& only(const std::vector<Element>& list) {
  if (list.size() != 1) reject("a list of ", list.size(), ", but Huddle takes one for each rank");
  return list.front();
}

/// `is_coalesced` says which form the caller used, however many tensors there are.
void describe_allreduce(Call& call, Place place, at::TensorList tensors, const c10d::ReduceOp& op,
                        bool is_coalesced);
void describe_sparse_allreduce(Call& call, const at::Tensor& tensor, const c10d::ReduceOp& op);
void describe_reduce(Call& call, Place place, const at::Tensor& tensor, const c10d::ReduceOp& op,
                     int root);
void describe_broadcast(Call& call, Place place, const at::Tensor& tensor, int root);
void describe_allgather(Call& call, Place place, const std::vector<Pairing>& tensors);
void describe_reduce_scatter(Call& call, Place place, const std::vector<Pairing>& tensors,
                             const c10d::ReduceOp& op);
/// Only the root has `all`.
void describe_gather(Call& call, const Pairing& tensors, int root);
void describe_scatter(Call& call, const Pairing& tensors, int root);
void describe_alltoall(Call& call, const Blocks& in, const Blocks& out);
void describe_send(Call& call, const at::Tensor& tensor, int destination, int tag);
void describe_receive(Call& call, const at::Tensor& tensor, int source, int tag);

}  // namespace huddle::pytorch
