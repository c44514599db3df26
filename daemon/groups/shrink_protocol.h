#pragma once

#include <optional>
#include <set>
#include <vector>

#include "daemon/groups/gossip.h"
#include "daemon/groups/shrink_agreement.h"
#include "daemon/groups/timeout_diagnosis.h"

namespace huddle::daemon {

/// Turns the survivors of a failed group into a new group, its successor.
///
/// Each rank that wants to go on opens a second connection, and waits on it as a *candidate*. This
/// class collects the candidates, excludes the ranks that die, leave or do not ask in time, and
/// carries the messages of the ShrinkAgreement. Once the nodes have agreed, it creates the
/// successor and hands the candidates to it. It follows exclusions from the start of the group,
/// because the node that knows of one may be gone by the time that a shrink begins.
class ShrinkProtocol {
 public:
  class Owner {
   public:
    /// Creates a group for the same user, and returns its ShrinkProtocol. Throws if it cannot.
    virtual ShrinkProtocol& create_successor(shm::Roster roster) = 0;
    /// Null if this node no longer has that group.
    virtual ShrinkProtocol* find_successor(const Token& id) = 0;
    /// Called on the successor's owner, in place of attaching its ranks. `members` is by local
    /// rank, with null for a survivor that has gone since.
    virtual void adopt_ranks(const std::vector<Member*>& members) = 0;
    /// The candidates have been released, and may have been the group's last connections.
    virtual void retire_if_unused() = 0;

   protected:
    ~Owner() = default;
  };

  ShrinkProtocol(EventLoop& loop, Owner& owner, const Token& group_id, Membership& membership,
                 Gossip& gossip, FailureState& failure, const TimeoutDiagnosis& diagnosis);

  /// Fails the group, because a rank has asked to shrink it. Throws if the rank is excluded.
  void accept_request(Rank rank);
  /// Follows `accept_request`. The candidate is answered now or later.
  void add_candidate(std::size_t local_rank, Member& candidate, std::int64_t timeout_ms);
  /// Excludes the rank whose candidate this is. Returns false if it is no candidate.
  bool drop_candidate(const Member& member, bool has_died);
  bool is_candidate(std::size_t local_rank) const { return candidates_[local_rank] != nullptr; }
  bool has_candidates() const;
  /// A rank of this node cannot take part, so the shrink fails on all ranks.
  void refuse(Rank rank, const StatusError& obstacle);

  /// Only for the wording of errors. The rank must still be excluded.
  void note_death(Rank rank) { dead_.insert(rank); }
  /// The rank will not go on. Call `advance` afterwards.
  void exclude(Rank rank) { agreement_.exclude(rank); }
  /// The other nodes have learnt of this node's exclusions so far by another message.
  void mark_exclusions_sent() { agreement_.take_own_exclusions(); }
  /// Sends whatever has changed, and finishes the shrink if the nodes have agreed.
  void advance();

  void exclude_node(Node node);
  /// See GroupListener::node_died.
  void on_node_died(Node node, Duration silence);
  void on(Node from, const Ended& ended);
  void on(Node from, const ShrinkVote& vote);
  void on(Node from, const Excluded& excluded);
  /// The rank's own node has excluded it. Call `advance` afterwards.
  void on(const News::Departure& departure);
  /// The node may have lost what it was told.
  void start_again_with(Node node) { told_.erase(node); }

  /// Whether this node has heard that some rank wants to shrink the group.
  bool has_begun() const { return began_ != kNever; }
  bool awaits(Node node) const { return !agreement_.is_over() && !agreement_.is_out(node); }
  /// Whether none of the node's ranks can be among the survivors.
  bool is_out(Node node) const { return agreement_.is_out(node); }
  /// Whether other nodes may yet shrink the group.
  bool concerns_others() const {
    return !agreement_.is_decided() && agreement_.members() > (is_out(membership_.self()) ? 0 : 1);
  }
  /// See shm::Shrink.
  std::int64_t timeout_ms() const { return timeout_ms_; }
  /// How long a node may be silent before the shrink goes on without it.
  Duration patience_with(Node node) const;
  /// The nodes that have no rank left that could survive.
  std::vector<Node> excluded_nodes() const;
  /// In a successor: the error for ranks that were counted as survivors, but have not arrived.
  StatusError blame_dropouts(const std::vector<Rank>& ranks) const;

 private:
  void begin(std::int64_t timeout_ms);
  /// Excludes this node's ranks that have not asked in time, and returns the next such deadline.
  Time exclude_absent_ranks(Time now);
  void schedule_repair();
  void report(Time now, Time next_absence);
  void finish(ShrinkVote final_vote);
  /// In a successor: takes over the predecessor's candidates.
  void adopt(const std::vector<Member*>& members);
  ShrinkProtocol* successor() const;
  void forward_deaths(ShrinkProtocol& successor, const std::vector<Rank>& survivors) const;
  void forward_exclusions();
  StatusError exclusion_error(Rank rank) const;
  std::vector<Rank> dead_among(std::vector<Rank> ranks) const;

  EventLoop& loop_;
  Owner& owner_;
  const Token group_id_;
  Membership& membership_;
  Gossip& gossip_;
  const shm::Roster& roster_;
  FailureState& failure_;
  const TimeoutDiagnosis& diagnosis_;

  ShrinkAgreement agreement_;
  /// By local rank, and null for one that is not waiting.
  std::vector<Member*> candidates_;
  /// In the event loop's running time.
  Time began_ = kNever;
  /// How long after `began_` a rank may still ask to go on.
  std::int64_t timeout_ms_ = 0;
  std::optional<Token> successor_id_;
  /// Ranks that their own nodes have excluded, and that the successor has not been told of.
  std::set<Rank> excluded_elsewhere_;
  /// Ranks that their own nodes have seen die.
  std::set<Rank> dead_;
  /// The last report, and the neighbours that have been sent it.
  std::optional<ShrinkVote> report_;
  std::set<Node> told_;
  Pacer pacer_;
  Timer next_deadline_;
  /// How many nodes were not out when the overlay was last repaired.
  std::size_t members_at_repair_ = agreement_.members();
  Timer repair_;
};

}  // namespace huddle::daemon
