// Compares a variant with the reference, bit for bit. Each function returns a description of the
// first difference, or an empty string. They use no test framework, so they can be cross-compiled.
#pragma once

#include <string>

#include "kernels/fold.h"

namespace huddle::kernels {

/// Every dtype, op and form on random and special values: odd ranges, unaligned buffers, in place
/// and not, up to hundreds of buffers. Bytes outside the destinations' range must stay as they are.
std::string compare_every_reduction(const Variant& variant);

/// All 65,536 float16 and bfloat16 values, under every op.
std::string compare_every_16_bit_float(const Variant& variant);

/// float32 partials at, just under and just over every float16 and bfloat16 rounding boundary.
std::string compare_every_rounding_boundary(const Variant& variant);

/// Sums while the thread rounds upward and flushes subnormals to zero. That mode must survive.
std::string compare_in_another_float_mode(const Variant& variant);

}  // namespace huddle::kernels
