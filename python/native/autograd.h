// What autograd is told of a call's writes. It is told exactly where it is with Gloo, which makes
// some results with PyTorch's in-place operations and writes others behind autograd's back.
// Programs rely on both: DDP broadcasts into buffers that a forward pass has saved.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>

namespace huddle::pytorch {

/// The version counters of some tensors. A backward pass refuses a saved tensor whose counter has
/// moved. Any thread may move them.
class Versions {
 public:
  void add(const at::Tensor& tensor);
  void bump();

 private:
  c10::SmallVector<c10::VariableVersion, 2> counters_;
};

/// How a result depends on this rank's own tensors, which is all that autograd can follow.
struct Derivative {
  /// With respect to what the tensor held before.
  double by_itself = 0;
  /// An input with as many elements, or none.
  at::Tensor source;
  double by_source = 0;
};

/// Adds a write to the tensor's history, if gradients flow through it. It touches no element.
void record_write(const at::Tensor& tensor, const Derivative& derivative);

}  // namespace huddle::pytorch
