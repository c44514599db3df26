// Tells autograd about the tensors that a call writes, in exactly the cases in which Gloo does.
// Gloo computes some results with PyTorch's in-place operations, which autograd sees, and writes
// others unseen. Programs rely on both: for example, DDP broadcasts into buffers that a forward
// pass has saved.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace huddle::pytorch {

/// The version counters of some tensors. A backward pass refuses a saved tensor whose counter has
/// changed since it was saved. Any thread may call `bump`.
class Versions {
 public:
  void add(const at::Tensor& tensor);
  void bump();

 private:
  c10::SmallVector<c10::VariableVersion, 2> counters_;
};

/// How a result depends on this rank's own tensors, which is all that autograd can follow.
struct Derivative {
  /// The derivative with respect to the tensor's previous value.
  double by_itself = 0;
  /// An input with as many elements as the result, or an undefined tensor.
  at::Tensor source;
  /// The derivative with respect to `source`.
  double by_source = 0;
};

/// Adds a write to the tensor's autograd history, if gradients flow through the tensor. It does not
/// read or change any element.
void record_write(const at::Tensor& tensor, const Derivative& derivative);

}  // namespace huddle::pytorch
