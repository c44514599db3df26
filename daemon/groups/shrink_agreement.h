#pragma once

#include <optional>
#include <vector>

#include "daemon/cluster/messages.h"

namespace huddle::daemon {

/// How the nodes of a failed group agree on its survivors, while more of them may fail, and on
/// whether those may go on.
///
/// **SignatureCheck.** Each node keeps a state for every rank, which only rises, merges what the
/// others report, and reports anew on every change. A node that has all of its ranks out is no
/// longer heard. A node decides when every other that is left has settled its own ranks and
/// reported the same states. It then says that this is final, and whoever hears that adopts it and
/// says the same. Two nodes that hear each other cannot decide differently: deciding takes the
/// other's report of the same states, and neither reports anything after its decision.
///
/// **Majority.** The survivors go on only if they outnumber the ranks of unknown fate, or equal
/// them and hold the lowest rank of the two sets. Each side of a cut counts the other as unknown,
/// so only one can pass this test.
///
/// **The dead** do not count, unless they may have voted for another side first: that side would
/// have gone on with their help, and might still be running. A node's vote is its settled report.
/// It casts none that leaves out a live rank until kNotice after it first said so. So a daemon that
/// was in touch until less than kNotice before its death has cast no vote unknown to this node.
class ShrinkAgreement {
 public:
  /// Several heartbeats, and time enough for the proof of a daemon's death to arrive.
  static constexpr std::chrono::seconds kNotice{2};

  ShrinkAgreement(const shm::Roster& roster, shm::Node self);

  /// The rank's own node has said that the rank will not go on.
  void exclude(shm::Rank rank);
  /// The node has been given up. If it is this node, its ranks will not go on.
  void exclude(shm::Node node);
  /// The node's daemon has died. `silence` is the time from its last sign of life to the proof.
  void note_death(shm::Node node, Duration silence);
  /// A node has given up these nodes, and this one is among them. It yields if the sender's side
  /// can go on without them, and otherwise gives up the sender.
  void contest(shm::Node from, const std::vector<shm::Node>& given_up);
  /// Each of this node's ranks has asked to go on, or is out.
  void settle() { ranks_are_settled_ = true; }
  /// Ends the shrink in failure, on every node.
  void refuse(const StatusError& reason);
  void merge(shm::Node from, const ShrinkVote& theirs);

  /// This node's ranks that have been put out since the last call. All other nodes must be told.
  std::vector<shm::Rank> take_own_exclusions() { return std::exchange(own_exclusions_, {}); }
  /// What to tell all other nodes, if anything has changed. This is where it decides.
  std::optional<ShrinkVote> take_update(Time now);
  /// When `take_update` may have more to say, if nothing else happens.
  Time next_update() const { return is_over() || has_voted_ ? kNever : vote_due_; }

  bool is_out(shm::Rank rank) const { return states_[index(rank)] != RankState::kIn; }
  bool is_out(shm::Node node) const { return ranks_in_[index(node)] == 0; }
  /// It has decided, or this node has nobody left to decide for.
  bool is_over() const { return decided_ || is_out(self_); }
  std::vector<shm::Rank> survivors() const;
  /// Once it has decided: why the survivors may not go on.
  const std::optional<StatusError>& refusal() const { return refusal_; }

 private:
  /// What this node has seen, and not taken in, of a node that it had given up.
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
  /// The sum of the states. A report's states are at most this node's once it has been merged, so
  /// equal sums mean equal states.
  std::size_t weight_ = 0;
  std::size_t unknown_ = 0;
  /// These three are by node.
  std::vector<std::size_t> ranks_in_;
  std::vector<std::optional<std::size_t>> voted_weight_;
  std::vector<Dissent> dissent_;
  std::vector<shm::Rank> own_exclusions_;

  bool ranks_are_settled_ = false;
  /// A rank's fate has become unknown since the last report.
  bool owes_notice_ = false;
  /// When the last such report has had its time, until then.
  Time vote_due_ = kNever;
  /// Whether the last report was settled.
  bool has_voted_ = false;
  bool decided_ = false;
  bool has_update_ = true;
  std::optional<StatusError> refusal_;
};

}  // namespace huddle::daemon
