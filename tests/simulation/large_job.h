#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <vector>

#include "tests/simulation/member.h"
#include "tests/simulation/node.h"

namespace huddle::simulation {

/// A job with one rank on each of many nodes, whose control messages take 1 ms. The daemons have
/// their default timeouts. A rank is known by the number of its node.
class LargeJob {
 public:
  static constexpr std::int64_t kTimeoutMs = 30'000;

  explicit LargeJob(std::size_t nodes);
  LargeJob(const LargeJob&) = delete;
  ~LargeJob();

  /// Runs the nodes until the condition holds for every rank that remains. Returns the simulated
  /// time that this took, or nothing if that would be more than `limit`.
  std::optional<Duration> run_until(const std::function<bool(std::size_t)>& holds, Duration limit);
  void run_for(Duration length);

  // These three are done by all ranks that remain, and return whether they succeeded on all.
  bool join();
  /// An allreduce of so many words, whose result is checked.
  bool sum(std::size_t words);
  bool shrink();

  void post_sum(std::size_t rank, std::size_t words, std::int64_t timeout_ms = kTimeoutMs);
  /// Posts a send or a receive of no data. `peer` is a rank of the present group.
  void post_p2p(std::size_t rank, shm::P2pSubmit::Kind kind, std::int32_t peer);
  /// How the rank's last send or receive has ended, if it has.
  std::optional<shm::P2pEvent::Kind> p2p_outcome(std::size_t rank);
  void kill_daemon(std::size_t rank);
  void freeze_daemon(std::size_t rank, bool is_frozen = true) {
    ranks_[rank].is_frozen = is_frozen;
  }
  /// With `kills_daemon`, the daemon dies as soon as its rank may exit, as a container's does.
  void leave(std::size_t rank, bool kills_daemon);

  Network& network() { return network_; }
  std::size_t size() const { return ranks_.size(); }
  bool remains(std::size_t rank) const { return ranks_[rank].remains && !ranks_[rank].is_frozen; }
  /// The rank's connection to its newest group.
  const SimulatedMember& member(std::size_t rank) const { return ranks_[rank].members.back(); }
  Node& node(std::size_t rank) { return *ranks_[rank].node; }
  /// The largest value of each count on any live node, since this was last called.
  Port::Counts take_counts();
  /// The most real CPU time that a rank's attach has taken its daemon.
  Duration longest_attach() const { return longest_attach_; }

 private:
  static constexpr std::size_t kMaxWords = 4096;

  struct RankOnNode {
    daemon::Account account{0, {}};
    std::deque<SimulatedMember> members;
    std::unique_ptr<Node> node;
    bool remains = true;
    bool is_frozen = false;
    daemon::DeliveryCheck may_exit;
    std::uint64_t requests = 0;
    std::uint64_t events_read = 0;
    std::optional<shm::P2pEvent::Kind> outcome;
  };

  bool step(RankOnNode& rank);
  /// Runs every node, and moves the clock on. It moves faster while nothing happens.
  void tick();
  std::span<std::uint32_t> words_of(std::size_t rank, std::size_t words) const;

  Network network_;
  std::shared_ptr<const shm::Mapping> memory_;
  std::deque<RankOnNode> ranks_;
  int idle_ticks_ = 0;
  Duration longest_attach_{};
};

}  // namespace huddle::simulation
