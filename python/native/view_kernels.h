// PyTorch replaces two kinds of tensor with a temporary on their way to a backend, so that a result
// would be lost with it. These kernels let Huddle's groups reach the caller's own tensor.
#pragma once

#include <ATen/core/Tensor.h>

namespace huddle::pytorch {

/// Registers the kernels, once. Other backends get the same arguments as without them.
void register_view_kernels();

/// The complex sparse tensor of which this thread has just made `tensor` the real view, as
/// `all_reduce` does. It is undefined for any other tensor.
at::Tensor complex_original(const at::Tensor& tensor);

/// Says that a call will give a sparse tensor new entries, perhaps on another thread. A real view
/// that is made before then is made whole, and still stands for the tensor afterwards.
class PendingEntries {
 public:
  /// The tensor must outlive this.
  explicit PendingEntries(const at::Tensor& tensor);
  PendingEntries(const PendingEntries&) = delete;
  ~PendingEntries();

  /// At most once.
  void store(const at::Tensor& indices, const at::Tensor& values);

 private:
  const at::Tensor& tensor_;
};

}  // namespace huddle::pytorch
