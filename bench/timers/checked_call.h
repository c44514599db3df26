#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "bench/timers/calls.h"
#include "bench/timers/library.h"
#include "cli/bench/timing.h"
#include "cli/patterns/pattern.h"

namespace huddle::bench {

/// One call of one library at one size, with its buffers and the result that it must give.
class CheckedCall : public cli::Trial {
 public:
  /// `count` is the number of elements in a block of the nominal size.
  CheckedCall(Library& library, const Assignment& assignment, const Call& call, std::size_t count);

  void prepare(std::uint64_t iteration) override;
  /// May be called any number of times between prepare() and check().
  void call() override;
  std::uint64_t check(std::uint64_t iteration) override;

  /// How many messages one call() streams, or 1 for any other call.
  int window() const { return window_; }

 private:
  /// Where an output block comes from: a rank, and one of the blocks of that rank's input.
  struct Origin {
    int rank;
    int block;
  };

  int blocks_in(Side side) const;
  Origin origin_of(int out_block) const;
  std::size_t count_of(Origin origin) const;
  /// Where in its pattern a block starts.
  std::uint64_t offset_of(Origin origin) const;
  bool owns(Side side) const;
  std::span<float> allocate(Library& library, Side side, std::span<const std::size_t> counts);
  void write_input();

  const Call call_;
  const int rank_;
  const int ranks_;
  const int window_;
  const cli::Pattern input_;
  const cli::Pattern result_;
  std::vector<Memory> memory_;
  Arguments arguments_;
  BoundCall bound_;
  /// Counts prepare() over all rounds, so that no input is the same as the one before it.
  std::uint64_t generation_ = 0;
  /// Each repeat of an in-place sum multiplies it by the number of ranks, which is exact if that is
  /// 2 or 4. The input is written again after `most_sums_`, before a float would overflow.
  const int most_sums_;
  int sums_ = 0;
};

}  // namespace huddle::bench
