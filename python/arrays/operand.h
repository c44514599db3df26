#pragma once

#include <huddle/huddle.h>

#include <memory>
#include <vector>

#include "python/arrays/array.h"

namespace huddle::arrays {

/// One buffer of the C API. It is the array's own memory if that is plain, and otherwise a copy in
/// C order. Only `assign`, `force_copy`, `leak` and the destructor need the GIL.
class Operand {
 public:
  void assign(const Array& array);
  void force_copy();

  bool is_copied() const { return copy_ != nullptr; }
  void* data() const { return copy_ ? copy_->packed.get() : data_; }
  /// The array's own memory, from its lowest byte to its highest.
  huddle_range range(bool is_written) const;

  /// These copy the array's elements to `data`, and back.
  void pack() const { transfer(/*is_packing=*/true); }
  void unpack() const { transfer(/*is_packing=*/false); }
  /// Keeps the array alive for good, because a daemon may still write to it.
  void leak() const;

 private:
  /// The layout is kept here, because the caller may reshape its array while the call is pending.
  struct Copy {
    std::vector<npy_intp> shape;
    std::vector<npy_intp> strides;
    std::size_t item_bytes;
    std::unique_ptr<std::byte[]> packed;
  };

  void transfer(bool is_packing) const;
  /// Turns the copy from the array's byte order into the machine's, or back.
  void swap_bytes() const;

  std::optional<Array> array_;
  std::byte* data_ = nullptr;
  std::size_t bytes_ = 0;
  std::size_t element_bytes_ = 0;
  std::unique_ptr<Copy> copy_;
};

}  // namespace huddle::arrays
