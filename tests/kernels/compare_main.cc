// Runs the comparisons without googletest, which aarch64_test.sh's cross-compiler lacks.
#include <cstdio>
#include <string>

#include "kernels/fold.h"
#include "tests/kernels/comparison.h"

int main() {
  using namespace huddle::kernels;
  int status = 0;
  for (const auto compare : {compare_every_reduction, compare_every_16_bit_float,
                             compare_every_rounding_boundary, compare_in_another_float_mode}) {
    const std::string difference = compare(variants().back());
    std::puts(difference.empty() ? "same as the reference" : difference.c_str());
    if (!difference.empty()) status = 1;
  }
  return status;
}
