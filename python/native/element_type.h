// PyTorch's dtypes and ops in Huddle's terms.
#pragma once

#include <huddle/types.h>

#include <cstddef>
#include <torch/csrc/distributed/c10d/Types.hpp>

namespace huddle::pytorch {

class ElementType {
 public:
  explicit ElementType(at::ScalarType type);

  huddle_dtype dtype() const { return dtype_; }
  /// How many of Huddle's elements so many of PyTorch's are. A complex one is two.
  std::size_t count(std::int64_t elements) const {
    return static_cast<std::size_t>(elements) * (c10::isComplexType(type_) ? 2 : 1);
  }
  /// Whether Huddle has no name for the dtype, and moves it as integers of its width.
  bool is_opaque() const { return opaque_; }
  /// Rejects an op that Huddle could not tell to be meaningless.
  huddle_op op(const c10d::ReduceOp& op) const;

 private:
  at::ScalarType type_;
  huddle_dtype dtype_{};
  bool opaque_ = false;
};

/// PREMUL_SUM's factor, or 1.
double scale_of(const c10d::ReduceOp& op);

/// As Python spells it: "float32".
std::string dtype_name(at::ScalarType type);

}  // namespace huddle::pytorch
