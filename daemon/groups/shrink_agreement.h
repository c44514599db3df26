#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "daemon/algorithms/topology.h"
#include "daemon/cluster/messages.h"

namespace huddle::daemon {

/// How the nodes of a failed group agree on its survivors, and on whether those may go on, while
/// any number of them may fail. It sends nothing itself: ShrinkProtocol carries its reports.
///
/// **Views.** Each node keeps a RankState for every rank, which only rises. Together they are its
/// view, and the nodes with a rank that is in are the view's members. A node reports its view to
/// its neighbours on every change, and merges theirs. It ignores whatever a non-member says.
///
/// **Votes.** A node *votes* for its view once all of its own ranks have asked to go on or are
/// out. The members of a view form a binomial tree, which depends on nothing but the view. A node
/// passes its vote to its parent when all of its children have passed on the same. The root then
/// decides, and marks its report as final. Whoever gets a final report from a member adopts it and
/// repeats it. No node votes after it has decided or adopted.
///
/// **Agreement.** Suppose that V has been decided, and that a member of V ends with W instead. It
/// voted for V first, so from then on its members were among V's. It therefore had W from a member
/// of V, and that one from another, back to the member of V that decided W. That node too voted for
/// V first, so W leaves out all that V does, and more. Every member of W voted for W after it had
/// voted for V, and so had not ended with V. Hence whoever ends with V is no member of W, and V's
/// group cannot complete a call, since it lacks the members of W. Two nodes that count each other
/// as survivors thus always end with the same view.
///
/// **Progress.** A node that fails is watched by its neighbours, and the Overlay replaces those
/// that fail too, so every loss enters some view. Views only rise and there are finitely many, so
/// once faults cease, all connected nodes reach the same one. Its tree holds only live nodes. If a
/// root dies with its decision half spread, the nodes that have it are still members, and repeat
/// it.
///
/// **Majority.** The survivors go on only if they outnumber the ranks whose state is unknown, or
/// equal them in number and hold the lowest rank of the two sets. Each side of a partition counts
/// the other as unknown, so only one side can pass this test.
///
/// **Dead daemons.** Their ranks do not count against the survivors, unless the daemon may first
/// have voted for another side. That side would have gone on with its help, and might still be
/// running. A node casts no vote that leaves out a live rank until kNotice after it first reported
/// to its neighbours that it would. So a neighbour that was in touch with it until less than
/// kNotice before its death knows of every view that it can have voted for. That neighbour's word
/// spreads with its own view, which includes those.
class ShrinkAgreement {
 public:
  /// This spans two heartbeats or more, and is time enough for the proof of a daemon's death to
  /// arrive.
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

  /// This node's ranks that have been excluded since the last call. The other nodes must be told.
  std::vector<shm::Rank> take_own_exclusions() { return std::exchange(own_exclusions_, {}); }
  /// The report to send to the neighbours, if anything has changed. The decision is made here.
  std::optional<ShrinkVote> take_update(Time now);
  /// The vote to pass on, with the parent that it is for, if it has become due.
  std::optional<std::pair<shm::Node, ShrinkVote>> take_vote();
  /// When `take_update` may next return a report, if nothing else happens.
  Time next_update() const { return is_over() || has_voted_ ? kNever : vote_due_; }

  bool is_out(shm::Rank rank) const { return states_[index(rank)] != RankState::kIn; }
  bool is_out(shm::Node node) const { return ranks_in_[index(node)] == 0; }
  /// Whether it has decided, or this node has no rank left to decide for.
  bool is_over() const { return decided_ || is_out(self_); }
  bool is_decided() const { return decided_; }
  /// Whether the view has changed since the last report.
  bool has_update() const { return has_update_; }
  /// How many nodes are not out, this one included.
  std::size_t members() const { return members_; }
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
  ShrinkVote report() const;
  /// This node's place in the tree of its view.
  const Tree& tree();
  bool has_subtree_voted();
  void decide();
  bool may_go_on(const std::vector<RankState>& states) const;

  const shm::Roster& roster_;
  const shm::Node self_;
  std::vector<RankState> states_;
  /// The sum of the states. Once a report has been merged, its states are at most this node's, so
  /// equal sums mean equal states.
  std::size_t weight_ = 0;
  std::size_t unknown_ = 0;
  /// The ranks that are not kIn.
  std::set<shm::Rank> excluded_;
  /// By node: how many ranks it has, how many of them are kIn, and its dissent.
  std::vector<std::uint32_t> ranks_on_;
  std::vector<std::uint32_t> ranks_in_;
  std::vector<Dissent> dissent_;
  std::size_t members_;
  /// The weight of the last vote that each node has passed to this one, or this one to its parent.
  std::map<shm::Node, std::size_t> passed_on_;
  /// It is reset when a member drops out.
  std::optional<Tree> tree_;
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
