#pragma once

#include <functional>
#include <vector>

#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// One rank's way up the tree of sets in a lane of many ranks. See shm/memory/lane.h.
///
/// A rank looks at the other members of its set after a fence that follows its own write. So of
/// those that write at once, at least one sees all, and no rank has to wait in order to lead.
class LaneTree {
 public:
  explicit LaneTree(RankQueues& queues);

  /// Call this once the rank has published its header. If this rank completes the root and the call
  /// is for the lane, it calls `close` just before it publishes the root's header.
  void carry_header(std::uint64_t call, const std::function<void()>& close);
  /// Call this once the rank has published its progress.
  void carry_progress(shm::Stage stage);
  /// The rank has reduced its shard of a chunk, of which there are so many.
  void count_shard(std::uint64_t chunk, std::uint32_t shards);

  /// In an uneven all-to-all, the most chunks that any of a header's ranks has. Its word is 0 if
  /// there are none, and otherwise the number takes the place of its data.
  static std::uint32_t chunks_in(const shm::LaneHeader& header);
  static void set_chunks(shm::LaneHeader& header, std::uint32_t chunks);

 private:
  struct Set {
    std::size_t place = 0;
    std::vector<std::size_t> members;
  };

  /// Sums up the members' headers in the set's, and returns its stamp.
  shm::LaneHeader::Stamp combine(const Set& set, std::uint64_t call, bool is_root) const;
  /// Wakes the ranks that wait for anything that `is_there`.
  void wake(const auto& is_there) const;
  void wake_for(shm::Stage stage, std::uint64_t count) const;

  const shm::ControlSegment& segment_;
  /// From the rank's own set to the root.
  std::vector<Set> sets_;
};

}  // namespace huddle::client
