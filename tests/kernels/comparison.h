// Compares a variant with the reference, bit for bit. Each function returns a description of the
// first difference, or an empty string. They use no test framework, so they can be cross-compiled.
#pragma once

#include <string>

#include "kernels/fold.h"

namespace huddle::kernels {

/// Tries every dtype, op and form on random and special values. It uses odd ranges, unaligned
/// buffers, destinations that are in place and not, and up to hundreds of buffers. Bytes outside
/// the destinations' range must not change.
std::string compare_every_reduction(const Variant& variant);

/// Tries all 65,536 float16 and bfloat16 values with every op.
std::string compare_every_16_bit_float(const Variant& variant);

/// Tries float32 partials at, just under and just over every rounding boundary of float16 and
/// bfloat16.
std::string compare_every_rounding_boundary(const Variant& variant);

/// Sums while the thread is set to round upward and flush subnormals to zero. That mode must
/// neither change the result nor be lost.
std::string compare_in_another_float_mode(const Variant& variant);

}  // namespace huddle::kernels
