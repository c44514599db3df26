#pragma once

#include <optional>
#include <vector>

#include "daemon/cluster/messages.h"

namespace huddle::daemon {

/// How the nodes of a failed group agree on its survivors, and on whether those may go on, while
/// more nodes may fail. It has no leader. It sends nothing itself: ShrinkProtocol carries its
/// reports.
///
/// **Agreement.** Each node keeps a RankState for every rank, which only rises. It merges what the
/// others report, and reports again on every change. The reports of a node whose ranks are all out
/// are ignored. A node decides when every other remaining node has settled its own ranks and has
/// reported the same states. It then marks its report as final, and whoever receives that adopts it
/// and repeats it. Two nodes that hear each other cannot decide differently: deciding takes the
/// other's report of the same states, and neither reports anything after its decision.
///
/// **Majority.** The survivors go on only if they outnumber the ranks whose state is unknown, or
/// equal them in number and hold the lowest rank of the two sets. Each side of a partition counts
/// the other as unknown, so only one side can pass this test.
///
/// **Dead daemons.** Their ranks do not count against the survivors, unless the daemon may first
/// have voted for another side. That side would have gone on with its help, and might still be
/// running. A node's vote is its settled report. It casts no vote that leaves out a live rank until
/// kNotice after it first reported that it would. So a daemon that was in touch until less than
/// kNotice before its death has cast no vote that this node does not know of.
class ShrinkAgreement {
 public:
  /// This spans several heartbeats, and is time enough for the proof of a daemon's death to arrive.
  static constexpr std::chrono::seconds kNotice{2};

  ShrinkAgreement(const shm::Roster& roster, shm::Node self);

  /// The rank's own node has said that the rank will not go on.
  void exclude(shm::Rank rank);
  /// This node has given up on that one. If that is this node itself, its ranks will not go on.
  void exclude(shm::Node node);
  /// The node's daemon has died. `silence` is the time from its last sign of life to the proof.
  void note_death(shm::Node node, Duration silence);
  /// The sender has given up on these nodes, and this node is among them. This node yields if the
  /// sender's side can go on without them, and otherwise gives up on the sender.
  void contest(shm::Node from, const std::vector<shm::Node>& given_up);
  /// Each of this node's ranks has asked to go on, or has been excluded.
  void settle() { ranks_are_settled_ = true; }
  /// Ends the shrink in failure, on every node.
  void refuse(const StatusError& reason);
  void merge(shm::Node from, const ShrinkVote& theirs);

  /// This node's ranks that have been excluded since the last call. All other nodes must be told.
  std::vector<shm::Rank> take_own_exclusions() { return std::exchange(own_exclusions_, {}); }
  /// The report to send to all other nodes, if anything has changed. The decision is made here.
  std::optional<ShrinkVote> take_update(Time now);
  /// When `take_update` may next return a report, if nothing else happens.
  Time next_update() const { return is_over() || has_voted_ ? kNever : vote_due_; }

  bool is_out(shm::Rank rank) const { return states_[index(rank)] != RankState::kIn; }
  bool is_out(shm::Node node) const { return ranks_in_[index(node)] == 0; }
  /// Whether it has decided, or this node has no rank left to decide for.
  bool is_over() const { return decided_ || is_out(self_); }
  std::vector<shm::Rank> survivors() const;
  /// After the decision, the reason why the survivors may not go on, if there is one.
  const std::optional<StatusError>& refusal() const { return refusal_; }

 private:
  /// What the ignored reports of a node that was given up have shown: that it means to go on
  /// without this node, or that it has voted.
  enum class Dissent : std::uint8_t { kNone, kAnnounced, kVoted };

  void raise(shm::Rank rank, RankState state);
  void raise(shm::Node node, RankState state);
  void yield_or_oppose(shm::Node from, const std::vector<RankState>& theirs);
  void adopt(const ShrinkVote& decision);
  void decide();
  bool may_go_on(const std::vector<RankState>& states) const;

  const shm::Roster& roster_;
  const shm::Node self_;
  std::vector<RankState> states_;
  /// The sum of the states. Once a report has been merged, its states are at most this node's, so
  /// equal sums mean equal states.
  std::size_t weight_ = 0;
  std::size_t unknown_ = 0;
  /// By node: how many of its ranks are kIn, the weight of its last vote, and its dissent.
  std::vector<std::size_t> ranks_in_;
  std::vector<std::optional<std::size_t>> voted_weight_;
  std::vector<Dissent> dissent_;
  std::vector<shm::Rank> own_exclusions_;

  bool ranks_are_settled_ = false;
  /// Some rank's state has become kUnknown since the last report.
  bool owes_notice_ = false;
  /// When kNotice will have passed since the last such report. It is kNever after that.
  Time vote_due_ = kNever;
  /// Whether the last report was settled, and so was a vote.
  bool has_voted_ = false;
  bool decided_ = false;
  bool has_update_ = true;
  std::optional<StatusError> refusal_;
};

}  // namespace huddle::daemon
