// A plan is what one node does for one slice of one collective. It names buffers and offsets, and
// knows nothing of pointers, dtypes, sockets or time.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "shm/collective/ids.h"

namespace huddle::daemon {

using shm::Node;
using shm::Rank;

/// Inputs and outputs belong to the node's ranks, and hold elements. Scratch belongs to the daemon,
/// and in a reduction holds partials. The bounce buffer is the daemon's too, and holds elements on
/// their way to or from a GPU. No algorithm uses it.
enum class Buffer : std::uint8_t { kInput, kOutput, kScratch, kBounce };

/// In elements, from the start of the slice of a block.
struct Range {
  std::uint64_t offset = 0;
  std::uint64_t count = 0;
};

struct Span {
  Buffer buffer = Buffer::kScratch;
  /// Which of the node's ranks, in rank order.
  std::uint32_t local_rank = 0;
  /// In a collective on blocks, the rank that the block is from or for. Otherwise 0.
  std::uint32_t block = 0;
  std::uint64_t offset = 0;
  std::uint64_t count = 0;

  bool is_rank_buffer() const { return buffer == Buffer::kInput || buffer == Buffer::kOutput; }
  Span part(Range range) const {
    return {buffer, local_rank, block, offset + range.offset, range.count};
  }
};

/// One frame. Each direction between two nodes numbers its frames from 0, so tags pair a send with
/// its receive. A signal is a frame whose span is empty.
struct Transfer {
  Node peer{};
  std::uint32_t tag = 0;
  Span span;
};

/// Work within the node, on spans of one length.
struct LocalStep {
  enum class Kind : std::uint8_t {
    /// Gives every destination the one source.
    kCopy,
    /// Gives every destination the reduction of the sources, in their order. What goes to an output
    /// is finished: divided and rounded.
    kFold,
  };

  Kind kind = Kind::kCopy;
  std::vector<Span> sources;
  std::vector<Span> destinations;
};

/// Steps that may run at once, in any order. A round starts when the one before it has ended.
struct Round {
  std::vector<Transfer> receives;
  std::vector<Transfer> sends;
  std::vector<LocalStep> local_steps;
  bool writes_output = false;
};

struct Plan {
  std::vector<Round> rounds;
  std::uint64_t scratch_count = 0;
  std::uint64_t bounce_count = 0;
};

/// Adds steps to the current round. It leaves out empty steps and rounds, so algorithms need no
/// special case for fewer elements than nodes.
class PlanBuilder {
 public:
  /// Transfers of more than `frame_count` elements are split.
  explicit PlanBuilder(std::uint64_t frame_count) : frame_count_(frame_count) {}

  Span scratch(std::uint64_t count);

  void send(Node peer, const Span& span);
  void receive(Node peer, const Span& span);
  /// Empty frames, which are kept.
  void send_signal(Node peer);
  void receive_signal(Node peer);
  void fold(std::vector<Span> sources, std::vector<Span> destinations);
  void copy(const Span& source, std::vector<Span> destinations);
  void end_round();

  Plan build() &&;

 private:
  void add_frames(std::vector<Transfer>& frames, std::uint32_t& tag, Node peer,
                  const Span& span) const;
  void add_local(LocalStep step);

  std::uint64_t frame_count_;
  Plan plan_;
  Round round_;
  std::map<Node, std::uint32_t> sent_;
  std::map<Node, std::uint32_t> received_;
};

}  // namespace huddle::daemon
