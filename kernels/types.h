// Facts about dtypes and ops.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include <huddle/types.h>

namespace huddle::kernels {

/// Every dtype that can be reduced. These are numbered from 1, without gaps.
std::vector<huddle_dtype> reducible_dtypes();

/// The size of one element, or 0 for a value that is not a dtype.
std::size_t element_bytes(huddle_dtype dtype);
/// Whether the dtype is a floating-point one that can be reduced. It is false for float8.
bool is_floating(huddle_dtype dtype);

/// A name such as "float32" or "bool". It is empty for a value that is not a dtype.
std::string_view name(huddle_dtype dtype);
/// A name such as "sum" or "premul_sum". It is empty for a value that is not an op.
std::string_view name(huddle_op op);

/// Whether `dtype` can be reduced with `op`. It is false for unknown values, for float8, for
/// bitwise ops on floats, and for AVG and PREMUL_SUM on bool.
bool is_defined(huddle_op op, huddle_dtype dtype);

/// Whether PREMUL_SUM takes `scale`: any value for floats, and for integers a whole number that
/// fits in an int64.
bool is_valid_scale(double scale, huddle_dtype dtype);

}  // namespace huddle::kernels
