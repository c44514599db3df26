#pragma once

#include <ATen/core/Tensor.h>
#include <huddle/huddle.h>

#include <vector>

namespace huddle::pytorch {

/// One buffer of the C API: the elements of some tensors, in their logical order and end to end.
/// Tensors that lie so already are used directly. Others go through a copy: on their GPU, or in
/// shared memory, where it takes the place of the copy that the library would have made.
class Operand {
 public:
  enum class Use { kRead, kWritten, kUpdated };

  /// Rejects tensors that are not dense, of `dtype` and on `device`.
  Operand(at::TensorList parts, at::ScalarType dtype, at::Device device, Use use);

  bool is_direct() const { return direct_; }
  void force_copy() { direct_ = false; }
  void add_ranges(std::vector<huddle_range>& ranges) const;

  /// Before the C call. `data` is valid from then on.
  void load();
  void* data() const { return data_; }
  /// After the C call, if it succeeded.
  void store() const;
  void release() { copy_.reset(); }
  /// The daemon may still write to it, so no other tensor may ever get it.
  void quarantine_gpu_memory() const;

 private:
  bool is_contiguous() const;
  /// The stretch of the copy that holds `part`, in its shape.
  at::Tensor view_of_copy(const at::Tensor& part, std::size_t offset) const;

  std::vector<at::Tensor> parts_;
  Use use_;
  bool direct_ = false;
  at::Tensor copy_;
  void* data_ = nullptr;
};

}  // namespace huddle::pytorch
