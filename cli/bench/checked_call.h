#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <huddle/buffer.hpp>

#include "cli/bench/collectives.h"
#include "cli/bench/gpu_mirror.h"
#include "cli/bench/settings.h"
#include "cli/bench/timing.h"
#include "cli/patterns/pattern.h"

namespace huddle::cli {

/// Any collective at one size. What each block must hold follows from the collective's traits.
class CheckedCall : public Trial {
 public:
  /// `gpu` is null for buffers in host memory.
  CheckedCall(Group& group, const BenchSettings& settings, std::size_t count, const RankGpu* gpu);

  void prepare(std::uint64_t iteration) override;
  void call() override { collective_.call(arguments_); }
  /// Counts the elements of an input that has changed, too.
  std::uint64_t check(std::uint64_t iteration) override;

 private:
  /// In the kind of memory that --memory asks for.
  std::span<std::byte> allocate(int blocks, Memory memory);
  std::span<std::byte> block(std::span<std::byte> buffer, int index) const;
  /// The rank whose input an output block is copied from.
  int source_of(int out_block) const;
  /// Where in its pattern a rank's input block starts.
  std::uint64_t pattern_offset(std::uint64_t iteration, int rank, int in_block) const;

  const Collective& collective_;
  Arguments arguments_;
  int rank_;
  int ranks_;
  std::size_t block_bytes_;
  /// 0 for a side that this rank lacks.
  int in_blocks_;
  int out_blocks_;
  Pattern input_;
  Pattern result_;
  std::vector<Buffer<std::byte>> shared_;
  std::vector<std::vector<std::byte>> private_;
  std::span<std::byte> out_;
  std::span<std::byte> in_;
  /// Of the output, and then of the input unless that is the same.
  std::vector<GpuMirror> mirrors_;
};

}  // namespace huddle::cli
