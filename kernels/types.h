// Facts about dtypes and ops.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include <huddle/types.h>

namespace huddle::kernels {

/// Every dtype that can be reduced. These are numbered from 1, without gaps.
std::vector<huddle_dtype> reducible_dtypes();

/// 0 for a value that is no dtype.
std::size_t element_bytes(huddle_dtype dtype);
/// Of the dtypes that can be reduced.
bool is_floating(huddle_dtype dtype);

/// "float32", "bool". Empty for a value that is no dtype.
std::string_view name(huddle_dtype dtype);
/// "sum", "premul_sum", "band". Empty for a value that is no op.
std::string_view name(huddle_op op);

/// False for unknown values, for float8, for bitwise ops on floats, and for AVG and PREMUL_SUM on
/// bool.
bool is_defined(huddle_op op, huddle_dtype dtype);

/// Whether PREMUL_SUM takes `scale`: any value for floats, and for integers a whole number that
/// fits in an int64.
bool is_valid_scale(double scale, huddle_dtype dtype);

}  // namespace huddle::kernels
