// Translates PyTorch's dtypes and reduction ops to those of the C API.
#pragma once

#include <huddle/types.h>

#include <cstddef>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace huddle::pytorch {

/// How the elements of one PyTorch dtype are passed to Huddle. The constructor throws a Mistake for
/// a dtype that is not supported.
class ElementType {
 public:
  explicit ElementType(at::ScalarType type);

  huddle_dtype dtype() const { return dtype_; }
  /// Converts a count of PyTorch's elements to Huddle's, in which a complex number counts as two.
  std::size_t count(std::int64_t elements) const {
    return static_cast<std::size_t>(elements) * (c10::isComplexType(type_) ? 2 : 1);
  }
  /// Whether Huddle has no name for the dtype, and moves it as integers of its width.
  bool is_opaque() const { return opaque_; }
  /// Throws a Mistake for an op that is meaningless for the PyTorch dtype. The library could not
  /// tell, since it sees only the dtype that stands in for it.
  huddle_op op(const c10d::ReduceOp& op) const;

 private:
  at::ScalarType type_;
  huddle_dtype dtype_{};
  bool opaque_ = false;
};

/// The factor of a PREMUL_SUM, or 1 for any other op.
double scale_of(const c10d::ReduceOp& op);

/// The dtype's name as Python spells it, such as "float32".
std::string dtype_name(at::ScalarType type);

}  // namespace huddle::pytorch
