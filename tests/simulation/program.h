#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace huddle::simulation {

/// The calls that the ranks of a job make through libhuddle's C API, in each of their groups. All
/// data is 32-bit words. A rank number in a step is taken modulo the size of the current group.
struct Program {
  /// Which buffers a collective has. This does not use shm::Traits, so that a mistake there cannot
  /// also change the results that the simulation expects.
  struct Collective {
    enum Kind {
      kAllreduce,
      kReduce,
      kBroadcast,
      kAllgather,
      kGather,
      kScatter,
      kReduceScatter,
      kAlltoall,
      kBarrier
    };
    enum Side { kNone, kOneBlock, kOneBlockOnRoot, kAllBlocks, kAllBlocksOnRoot };

    Kind kind;
    const char* name;
    Side in;
    Side out;
    bool reduces = false;
  };

  /// Messages of equal size to one receiver with one tag, which compete for the same receives.
  struct Traffic {
    std::size_t receiver = 0;
    std::int64_t tag = 0;
    std::size_t count = 0;
    /// One entry for each message. A rank may be here several times, and may be the receiver.
    std::vector<std::size_t> senders;
    /// The receives of this many of the first messages name their source. The rest take any source.
    std::size_t named = 0;
  };

  /// What one rank does wrong in a step, in the job's first group only.
  enum class Error { kNone, kBadArgument, kMismatch };

  /// One collective, or else sends and receives that each rank starts together.
  struct Step {
    const Collective* collective = nullptr;
    std::size_t count = 0;
    std::size_t root = 0;
    /// If not 0, the collective is a v form, and this decides its counts.
    std::size_t unevenness = 0;
    std::vector<Traffic> traffic;
    /// A bit for each rank that takes its buffers from huddle_alloc. The others' are private.
    std::uint32_t shared_memory_ranks = 0;
    Error error = Error::kNone;
    /// In a step of sends, this is the first sender, whose first message is too long.
    std::size_t erring_rank = 0;

    /// The words of a block of `rank`'s input, or of its output. Only the counts of an all-to-all
    /// depend on the rank.
    std::size_t count_of(std::size_t rank, std::size_t block, bool is_input) const;
  };

  /// Draws a program for a job of `ranks` ranks from the seed.
  Program(std::size_t ranks, bool with_sends);

  /// The step with a mismatch, or null. There is at most one.
  const Step* mismatch() const;
  bool has_sends() const;
  /// The steps that must take the lane if the job runs on one node, by the rule in docs/api.md.
  std::vector<const Step*> lane_steps() const;
  /// The size of a collective in the first group, as a rank sees it.
  std::size_t bytes_of(const Step& step, std::size_t rank = 0) const;
  std::string describe() const;

  std::size_t ranks;
  /// The rank that sets HUDDLE_LANE=off, or none if this is `ranks` or more.
  std::size_t rank_without_lane;
  std::vector<Step> steps;
};

}  // namespace huddle::simulation
