#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace huddle::cli {

/// A repeating sequence of elements, so that a buffer of any size is written and checked at memory
/// speed. Each iteration starts at a different place in the period, so stale data fails the check.
class Pattern {
 public:
  /// The period is prime, so that data shifted by a segment, a page or a vector fails the check
  /// too.
  static constexpr std::size_t kPeriod = 4099;

  /// Takes kPeriod elements, each as the low bytes of a word.
  Pattern(std::span<const std::uint64_t> elements, std::size_t element_bytes);

  void write(std::span<std::byte> buffer, std::uint64_t iteration) const;
  /// How many elements differ, in any bit, from what `write` would give.
  std::uint64_t count_wrong(std::span<const std::byte> buffer, std::uint64_t iteration) const;

 private:
  std::span<const std::byte> period(std::uint64_t iteration) const;

  std::size_t element_bytes_;
  /// Holds two periods, so that a whole period is contiguous wherever it starts.
  std::vector<std::byte> bytes_;
};

}  // namespace huddle::cli
