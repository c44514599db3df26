// Sparse tensors, in coordinate (COO) form.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <huddle/huddle.h>
#include <huddle/detail/lengths.hpp>
#include <huddle/request.hpp>

namespace huddle {

template <detail::Mode>
class Calls;

namespace detail {

/// The number of elements in one entry, which is the product of the dense dimensions' sizes.
inline std::size_t row_length(std::span<const std::int64_t> sizes, std::size_t sparse_dims) {
  std::size_t length = 1;
  for (const std::int64_t size : sizes.subspan(std::min(sparse_dims, sizes.size()))) {
    length = saturating_product(length, static_cast<std::size_t>(size));
  }
  return length;
}

}  // namespace detail

/// A view of a sparse tensor, which does not own its memory. See huddle_sparse_tensor.
template <class T>
struct SparseView {
  /// The number of leading dimensions that are sparse. The others are dense.
  std::size_t sparse_dims = 1;
  std::span<const std::int64_t> sizes{};
  /// indices[d * entries() + e] is the index of entry e in dimension d.
  std::span<const std::int64_t> indices{};
  /// The entries' rows of values, one after another.
  std::span<const T> values{};

  std::size_t entries() const noexcept {
    if (sparse_dims != 0) return indices.size() / sparse_dims;
    return values.size() / std::max<std::size_t>(detail::row_length(sizes, 0), 1);
  }
};

/// Owns the result of a sparse allreduce. Its entries are distinct and in row-major order.
template <class T>
class SparseTensor {
 public:
  /// An empty tensor, with no dimensions and no entries.
  SparseTensor() = default;
  SparseTensor(SparseTensor&& other) noexcept : tensor_(std::exchange(other.tensor_, nullptr)) {}
  SparseTensor& operator=(SparseTensor other) noexcept {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~SparseTensor() { huddle_sparse_free(tensor_); }

  SparseView<T> view() const& noexcept {
    if (tensor_ == nullptr) return {.sparse_dims = 0};
    const std::size_t sparse_dims = tensor_->sparse_dims;
    const std::span sizes(tensor_->sizes, sparse_dims + tensor_->dense_dims);
    const std::size_t elements = tensor_->entries * detail::row_length(sizes, sparse_dims);
    return {.sparse_dims = sparse_dims,
            .sizes = sizes,
            .indices = {tensor_->indices, sparse_dims * tensor_->entries},
            .values = {static_cast<const T*>(tensor_->values), elements}};
  }
  /// The view of a temporary would dangle.
  SparseView<T> view() const&& = delete;

 private:
  template <detail::Mode>
  friend class Calls;

  huddle_sparse_tensor* tensor_ = nullptr;
};

}  // namespace huddle
