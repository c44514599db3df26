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

/// Runs and checks any collective at one size. What each block must hold follows from its traits.
class CheckedCall : public Trial {
 public:
  /// `gpu` is null for buffers in host memory.
  CheckedCall(Group& group, const BenchSettings& settings, std::size_t count, const RankGpu* gpu);

  void prepare(std::uint64_t iteration) override;
  void call() override { collective_.call(arguments_); }
  /// Input elements that the call has changed also count as wrong.
  std::uint64_t check(std::uint64_t iteration) override;

 private:
  /// Allocates a buffer in the kind of memory that --memory asks for.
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
  /// Each is 0 if this rank has no such buffer.
  int in_blocks_;
  int out_blocks_;
  Pattern input_;
  Pattern result_;
  std::vector<Buffer<std::byte>> shared_;
  std::vector<std::vector<std::byte>> private_;
  std::span<std::byte> out_;
  std::span<std::byte> in_;
  /// The output's mirror, and then the input's unless the call is in place.
  std::vector<GpuMirror> mirrors_;
};

}  // namespace huddle::cli
