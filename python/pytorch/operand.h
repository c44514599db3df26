#pragma once

#include <ATen/core/Tensor.h>
#include <huddle/huddle.h>

#include <vector>

namespace huddle::pytorch {

/// One buffer of the C API, which holds the elements of some tensors one after another, in their
/// logical order. Tensors that are already laid out like that are used directly. Others go through
/// a copy, on their GPU or in shared memory. A copy in shared memory replaces the one that the
/// library would have made.
class Operand {
 public:
  enum class Use { kRead, kWritten, kUpdated };

  /// Throws a Mistake unless every tensor is dense, has `dtype` and is on `device`.
  Operand(at::TensorList parts, at::ScalarType dtype, at::Device device, Use use);

  bool is_direct() const { return direct_; }
  void force_copy() { direct_ = false; }
  /// Appends the memory of the tensors themselves, not of the copy.
  void add_ranges(std::vector<huddle_range>& ranges) const;

  /// Allocates and fills the copy, if one is needed, before the C call. `data` is valid from then
  /// on.
  void load();
  void* data() const { return data_; }
  /// Writes the copy back to the tensors, after the C call has succeeded.
  void store() const;
  void release() { copy_.reset(); }
  /// Keeps the buffer allocated for good if it is on a GPU, because the daemon may still write to
  /// it.
  void quarantine_gpu_memory() const;

 private:
  bool is_contiguous() const;
  /// A view of the copy at `offset` bytes, with the shape and dtype of `part`.
  at::Tensor view_of_copy(const at::Tensor& part, std::size_t offset) const;

  std::vector<at::Tensor> parts_;
  Use use_;
  bool direct_ = false;
  at::Tensor copy_;
  void* data_ = nullptr;
};

}  // namespace huddle::pytorch
