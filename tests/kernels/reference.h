// A slow and simple reduction, one element at a time, with which the kernels are compared. It
// shares no code with them.
#pragma once

#include <cstddef>

#include "kernels/fold.h"

namespace huddle::kernels::reference {

/// The width of one element in a buffer of this form.
std::size_t width(const Reduction& reduction, Contents form);

void run(const Fold& fold, std::size_t begin, std::size_t end);

/// Writes `value` in a floating dtype, rounded to nearest even.
void write_float(huddle_dtype dtype, double value, std::byte* to);
double read_float(huddle_dtype dtype, const std::byte* from);

/// The dtype that a buffer of this form holds, for a reduction of floats.
huddle_dtype float_format(const Reduction& reduction, Contents form);

}  // namespace huddle::kernels::reference
