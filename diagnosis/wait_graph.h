// Who waits for whom in a job. Ranks are global ranks.
//
// An edge leads from a rank to each call that holds it up, and from that call to each rank that
// holds the call up. All ranks in a collective share one Call, so the graph grows with the ranks
// and not with their square.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "diagnosis/job_index.h"

namespace huddle::diagnosis {

class WaitGraph {
 public:
  /// How a rank holds a call up. Only one that is kAbsent can be a victim of other ranks.
  enum class Fault : std::uint8_t {
    kSilentNode,
    kSilentLink,
    kGone,
    kStalled,
    kAwaitsGpu,
    /// It has not made the call, or the send or receive that matches it.
    kAbsent,
    /// Nobody is missing, and the call is still moving data.
    kUnderWay,
  };

  struct Blocker {
    std::int32_t rank = kNobody;
    Fault fault = Fault::kAbsent;
  };
  struct Call {
    /// Its age is the longest that any rank has waited in it.
    GroupCall info;
    std::vector<Blocker> blockers;
  };
  struct Edge {
    std::int32_t rank = kNobody;
    const Call* call = nullptr;
    std::int64_t age = 0;
    shm::Waiter waiter = shm::Waiter::kNone;
    bool has_failed = false;
  };

  /// The index must outlive this.
  explicit WaitGraph(const JobIndex& index);
  WaitGraph(const WaitGraph&) = delete;

  /// Drops the waits that are too short to hold anything up. A busy rank is always in one of those.
  void drop_younger_than(std::int64_t age);

  /// For each rank that waits, its waits, the oldest first.
  const std::map<std::int32_t, std::vector<Edge>>& waits() const { return waits_; }
  /// Whether a path that reaches the blocker ends there.
  bool is_root(const Blocker& blocker) const {
    return blocker.fault != Fault::kAbsent || !waits_.contains(blocker.rank);
  }

 private:
  void add_waits_of(std::int32_t number, const JobIndex::Rank& rank);
  void add_join(std::int32_t waiter, const shm::JoinWait& join);
  Call& collective(std::int32_t waiter, const JobIndex::Place& place, const shm::Wait& wait);
  Call& transfer(std::int32_t waiter, const JobIndex::Place& place, const shm::Wait& wait);
  Blocker absent(std::int32_t rank, const JobIndex::Group& group) const;
  bool is_link_silent(std::int32_t one, std::int32_t other) const;

  const JobIndex& index_;
  std::map<std::pair<const JobIndex::Group*, std::uint64_t>, Call> collectives_;
  std::deque<Call> other_calls_;
  std::map<std::int32_t, std::vector<Edge>> waits_;
  std::size_t blockers_tried_ = 0;
};

}  // namespace huddle::diagnosis
