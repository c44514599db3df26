#pragma once

#include <ATen/core/Tensor.h>
#include <c10/util/SmallVector.h>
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
  /// Whether `load` and `store` need PyTorch's operations. Otherwise they only copy bytes, if that.
  bool needs_pytorch() const { return needs_pytorch_; }
  void force_copy() { direct_ = false; }
  /// Whether it is a list of plain tensors on the CPU that would have to be packed.
  bool is_scattered() const { return !direct_ && !needs_pytorch_ && tensors_ > 1; }
  /// Makes `data` an array with the address of each tensor of such a list, and so needs no copy.
  void pass_by_block() {
    addresses_.resize(tensors_);
    direct_ = true;
  }
  bool is_written() const { return use_ != Use::kRead; }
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
  /// One tensor as it was when the call was issued, even if the caller assigns to its `data` later.
  struct Part {
    const std::byte* begin() const {
      return static_cast<const std::byte*>(storage.data()) + offset;
    }
    std::byte* mutable_begin() const {
      return static_cast<std::byte*>(storage.mutable_data()) + offset;
    }

    c10::Storage storage;
    /// The position of the first element in the storage, in bytes.
    std::size_t offset;
    /// The size of the elements, without any gaps between them.
    std::size_t bytes;
    /// The tensor's place in the list. Empty tensors have no part.
    std::size_t index;
    /// Undefined if the tensor is plain and on the CPU, since `memcpy` then needs nothing more.
    at::Tensor alias;
  };

  bool is_contiguous() const;

  c10::SmallVector<Part, 2> parts_;
  const std::size_t tensors_;
  /// Empty unless the tensors are passed by block.
  std::vector<const void*> addresses_;
  Use use_;
  const at::Device device_;
  bool direct_ = false;
  bool needs_pytorch_ = false;
  at::Tensor copy_;
  void* data_ = nullptr;
};

}  // namespace huddle::pytorch
