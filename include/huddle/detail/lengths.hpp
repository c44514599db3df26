// Checks the lengths of ranges, which the C API cannot see.
#pragma once

#include <cstddef>
#include <limits>
#include <span>
#include <string>

#include <huddle/huddle.h>

namespace huddle::detail {

/// No range is this long, so a length that saturates never passes a check.
inline constexpr std::size_t kTooLong = std::numeric_limits<std::size_t>::max();

inline std::size_t saturating_product(std::size_t left, std::size_t right) {
  return right != 0 && left > kTooLong / right ? kTooLong : left * right;
}

/// How many blocks this rank's input or output holds. A whole vector counts as one block.
enum class Holds { kNothing, kOneBlock, kAllBlocks };

struct Sides {
  Holds in;
  Holds out;
};

/// Checks the lengths of one call, and remembers the first check that fails.
class Lengths {
 public:
  explicit Lengths(const huddle_group* group)
      : rank_(static_cast<std::size_t>(huddle_rank(group))),
        ranks_(group != nullptr ? static_cast<std::size_t>(huddle_size(group)) : 0) {}

  /// A description of the wrong length that the rank passed, or empty if all checks have passed.
  const std::string& fault() const { return fault_; }

  bool expect(const char* what, std::size_t length, std::size_t needed) {
    // Without a group there is no size to compare with, and the C API gives a better error.
    if (ranks_ == 0) return false;
    if (length != needed && fault_.empty()) {
      fault_ = std::string(what) + " of length " + std::to_string(length) +
               ", but the call needs " + std::to_string(needed);
    }
    return length == needed;
  }

  /// Checks a call whose blocks all have the same length, and returns that length.
  std::size_t even(Sides sides, std::size_t in, std::size_t out) {
    std::size_t block = sides.in == Holds::kOneBlock ? in : out;
    if (sides.in == Holds::kAllBlocks && sides.out == Holds::kAllBlocks && ranks_ != 0) {
      block = (in + ranks_ - 1) / ranks_;
    }
    const std::size_t all = saturating_product(block, ranks_);
    expect_side("an input", sides.in, in, block, all);
    expect_side("an output", sides.out, out, block, all);
    return block;
  }

  /// Checks the input or the output of a call whose blocks have the lengths in `counts`.
  void uneven(const char* what, Holds holds, std::size_t length,
              std::span<const std::size_t> counts) {
    if (!expect("a list of counts", counts.size(), ranks_)) return;
    std::size_t all = 0;
    for (const std::size_t count : counts) all = count > kTooLong - all ? kTooLong : all + count;
    expect_side(what, holds, length, counts[rank_], all);
  }

 private:
  void expect_side(const char* what, Holds holds, std::size_t length, std::size_t one,
                   std::size_t all) {
    if (holds != Holds::kNothing) expect(what, length, holds == Holds::kOneBlock ? one : all);
  }

  std::size_t rank_;
  std::size_t ranks_;
  std::string fault_;
};

}  // namespace huddle::detail
