#include "python/arrays/operand.h"

#include <algorithm>
#include <cstring>

namespace huddle::arrays {
namespace {

/// A constant `kBytes` lets the compiler replace the memcpy. 0 stands for any other size.
template <std::size_t kBytes>
void copy_row(std::byte* to, npy_intp to_stride, const std::byte* from, npy_intp from_stride,
              npy_intp items, std::size_t bytes) {
  for (npy_intp i = 0; i < items; ++i) {
    std::memcpy(to + i * to_stride, from + i * from_stride, kBytes != 0 ? kBytes : bytes);
  }
}

}  // namespace

void Operand::assign(const Array& array) {
  array_ = array;
  data_ = array.data();
  element_bytes_ = array.item_bytes();
  bytes_ = array.size() * element_bytes_;
  if (!array.is_plain()) force_copy();
}

void Operand::force_copy() {
  if (!array_ || bytes_ == 0 || copy_) return;
  const Array& array = *array_;
  copy_ = std::make_unique<Copy>(Copy{{array.shape().begin(), array.shape().end()},
                                      {array.strides().begin(), array.strides().end()},
                                      array.item_bytes(),
                                      std::make_unique_for_overwrite<std::byte[]>(bytes_)});
  // Trailing dimensions that are contiguous are copied as one item.
  while (!copy_->shape.empty() &&
         copy_->strides.back() == static_cast<npy_intp>(copy_->item_bytes)) {
    copy_->item_bytes *= static_cast<std::size_t>(copy_->shape.back());
    copy_->shape.pop_back();
    copy_->strides.pop_back();
  }
  if (!copy_->shape.empty()) return;
  copy_->shape = {1};
  copy_->strides = {0};
}

huddle_range Operand::range(bool is_written) const {
  if (!copy_) return {data_, bytes_, is_written ? 1 : 0};
  const std::byte* lowest = data_;
  std::size_t bytes = copy_->item_bytes;
  for (std::size_t dim = 0; dim < copy_->shape.size(); ++dim) {
    const npy_intp reach = copy_->strides[dim] * (copy_->shape[dim] - 1);
    lowest += std::min<npy_intp>(reach, 0);
    bytes += static_cast<std::size_t>(std::abs(reach));
  }
  return {lowest, bytes, is_written ? 1 : 0};
}

void Operand::transfer(bool is_packing) const {
  if (!copy_) return;
  const auto& [shape, strides, item_bytes, packed] = *copy_;
  const auto copy = item_bytes == 1   ? copy_row<1>
                    : item_bytes == 2 ? copy_row<2>
                    : item_bytes == 4 ? copy_row<4>
                    : item_bytes == 8 ? copy_row<8>
                                      : copy_row<0>;
  if (!is_packing) swap_bytes();
  const auto item = static_cast<npy_intp>(item_bytes);
  std::array<npy_intp, NPY_MAXDIMS> index{};
  std::byte* row = data_;
  for (std::byte* at = packed.get(); at != packed.get() + bytes_; at += item * shape.back()) {
    if (is_packing) {
      copy(at, item, row, strides.back(), shape.back(), item_bytes);
    } else {
      copy(row, strides.back(), at, item, shape.back(), item_bytes);
    }
    for (std::size_t dim = shape.size() - 1; dim-- > 0;) {
      row += strides[dim];
      if (++index[dim] < shape[dim]) break;
      row -= strides[dim] * shape[dim];
      index[dim] = 0;
    }
  }
  if (is_packing) swap_bytes();
}

void Operand::swap_bytes() const {
  if (!array_ || array_->swapped_numbers().empty()) return;
  for (std::size_t element = 0; element < bytes_; element += element_bytes_) {
    for (const auto& [offset, bytes] : array_->swapped_numbers()) {
      std::byte* const number = copy_->packed.get() + element + offset;
      std::reverse(number, number + bytes);
    }
  }
}

void Operand::leak() const {
  if (array_) array_->object().inc_ref();
}

}  // namespace huddle::arrays
