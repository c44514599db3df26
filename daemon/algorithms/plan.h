// A plan is the schedule of what one node does for one slice of one collective. It names buffers
// and offsets, and knows nothing of pointers, dtypes, sockets or time. daemon/engine/executor.h
// runs it.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "shm/collective/ids.h"

namespace huddle::daemon {

using shm::Node;
using shm::Rank;

/// Inputs and outputs belong to the node's ranks, and hold elements. Scratch belongs to the daemon,
/// and in a reduction it holds partials (partly reduced values, which may be wider than elements).
/// The bounce buffer is the daemon's too, and holds elements on their way to or from a GPU. Only
/// bounce.h uses it, never an algorithm.
enum class Buffer : std::uint8_t { kInput, kOutput, kScratch, kBounce };

/// A range of elements, counted from where the slice starts in a block.
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

/// A range of one buffer.
struct Span {
  Buffer buffer = Buffer::kScratch;
  /// For an input or an output, whose it is.
  std::uint32_t local_rank = 0;
  /// In a collective on blocks, the rank that the block comes from or goes to. Otherwise it is 0.
  std::uint32_t block = 0;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;

  bool is_rank_buffer() const { return buffer == Buffer::kInput || buffer == Buffer::kOutput; }
  Span part(Range range) const {
    return {buffer, local_rank, block, offset + range.offset, range.count};
  }
};

/// A send or a receive of one frame. The frames from one node to another are numbered from 0, and
/// that number is the tag that pairs a send with its receive.
struct Transfer {
  Node peer{};
  std::uint32_t tag = 0;
  Span span;
};

/// A copy or a reduction within the node. All of its spans have the same length, unless it is
/// kCopyEach.
struct LocalStep {
  enum class Kind : std::uint8_t {
    /// Copies the one source to every destination.
    kCopy,
    /// Reduces the sources, in their order, into every destination. A value that goes to an output
    /// is finished: it is rounded to the dtype and, for AVG, divided.
    kFold,
    /// Copies each source to the destination in its place. It stands for many small copies.
    kCopyEach,
  };

  Kind kind = Kind::kCopy;
  std::vector<Span> sources;
  std::vector<Span> destinations;
};

/// Steps that may run at once, in any order. A round starts when the one before it has ended,
/// though that round's sends may not have arrived yet.
struct Round {
  std::vector<Transfer> receives;
  std::vector<Transfer> sends;
  std::vector<LocalStep> local_steps;
  /// Such a round waits until the signature check has passed.
  bool writes_output = false;
};

/// The round's steps, with a kCopy for each of the copies of a kCopyEach.
std::vector<LocalStep> plain_steps(const Round& round);

struct Plan {
  std::vector<Round> rounds;
  std::uint64_t scratch_count = 0;
  std::uint64_t bounce_count = 0;
};

/// Builds a plan by adding steps to the current round. It leaves out empty steps and rounds, so
/// algorithms need no special case for fewer elements than nodes.
class PlanBuilder {
 public:
  /// A transfer of more than `frame_count` elements is split into several frames.
  explicit PlanBuilder(std::uint64_t frame_count) : frame_count_(frame_count) {}

  /// Reserves `count` new elements of scratch.
  Span scratch(std::uint64_t count);

  void send(Node peer, const Span& span);
  void receive(Node peer, const Span& span);
  void fold(std::vector<Span> sources, std::vector<Span> destinations);
  void copy(const Span& source, std::vector<Span> destinations);
  /// The same for one destination. It adds a small copy to the step before it, up to a frame's
  /// worth.
  void copy_piece(const Span& source, const Span& destination);
  /// Whether a frame or a step for so few elements would cost more than their copy does.
  bool is_small(std::uint64_t count) const { return count <= frame_count_ / 8; }
  void end_round();

  Plan build() &&;

 private:
  void add_frames(std::vector<Transfer>& frames, std::uint32_t& tag, Node peer,
                  const Span& span) const;
  void add_local(LocalStep step);

  std::uint64_t frame_count_;
  Plan plan_;
  Round round_;
  /// The elements of the last kCopyEach.
  std::uint64_t in_pieces_ = 0;
  std::map<Node, std::uint32_t> sent_;
  std::map<Node, std::uint32_t> received_;
};

}  // namespace huddle::daemon
