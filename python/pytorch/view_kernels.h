// PyTorch replaces two kinds of tensor with a temporary on their way to a backend: lazily
// conjugated or negated views, and complex sparse tensors. A result that was written to the
// temporary would be lost. These dispatcher kernels let Huddle reach the caller's own tensor.
#pragma once

#include <ATen/core/Tensor.h>

namespace huddle::pytorch {

/// Registers the kernels, and must be called only once. Other backends get the same arguments as
/// they would without them.
void register_view_kernels();

/// If this thread has just made `tensor` as the real view of a complex sparse tensor, as
/// `all_reduce` does, returns that complex tensor. Otherwise returns an undefined tensor.
at::Tensor complex_original(const at::Tensor& tensor);

/// Records that a pending call will give a sparse tensor new entries, perhaps on another thread. A
/// real view that is made meanwhile never sees half of that update, and still stands for the tensor
/// afterwards.
class PendingEntries {
 public:
  /// The tensor must outlive this object.
  explicit PendingEntries(const at::Tensor& tensor);
  PendingEntries(const PendingEntries&) = delete;
  ~PendingEntries();

  /// Gives the tensor its new entries. It may be called only once.
  void store(const at::Tensor& indices, const at::Tensor& values);

 private:
  const at::Tensor& tensor_;
};

}  // namespace huddle::pytorch
