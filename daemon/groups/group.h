#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <vector>

#include "daemon/groups/shrink_agreement.h"
#include "daemon/groups/timeout_diagnosis.h"
#include "daemon/session/session.h"

namespace huddle::daemon {

/// The life of one group on this node: its ranks attach, it runs, and it ends with a cause that all
/// of its nodes come to share.
class Group final : private GroupListener {
 public:
  class Owner {
   public:
    /// Poll the group until it has had nothing to do for a while.
    virtual void wake(Group& group) = 0;
    /// Destroy the group, once it is off the stack.
    virtual void retire(Group& group) = 0;
    /// A new group, with nobody attached. Throws as the constructor does, or if it exists.
    virtual Group& create(shm::Roster roster, Account& account, std::int64_t join_timeout_ms) = 0;
    /// Null if this node has no such group.
    virtual Group* find(const Token& id) = 0;

   protected:
    ~Owner() = default;
  };

  /// Throws if the roster is not valid, its nodes cannot work together, or the user is at a quota.
  /// `id` is the roster's `group_id`.
  Group(const Services& services, Owner& owner, shm::Roster roster, const Token& id,
        Account& account, std::int64_t join_timeout_ms);
  Group(const Group&) = delete;
  ~Group();

  using ViewListener = std::function<void(const shm::NodeView&)>;

  const Token& id() const { return id_; }
  const std::shared_ptr<GroupStats>& stats() const { return stats_; }

  /// With this node's view. `in_full` adds the roster and the links.
  shm::GroupStatus status(Time now, bool in_full) const;
  /// Asks the other nodes for their views, and returns how many it has asked.
  std::size_t probe(const std::shared_ptr<ViewListener>& listener);

  /// Throws if the rank may not take the place.
  void attach(Member& member, Rank rank, uid_t user, const shm::Attached& answer);
  void note_control_segment_mapped(const Member& member);
  /// The process that is such a rank here, if the group is running and is the user's.
  std::optional<std::int32_t> find_rank(const shm::FindRank& wanted, uid_t user) const;
  /// Throws if the rank may not ask. Otherwise it is answered, now or later.
  void shrink(Member& member, const shm::Shrink& request, uid_t user);
  /// The rank cannot take part in a shrink, which therefore fails on all.
  void refuse_shrink(const Member& member, const StatusError& obstacle);
  /// Without `leave`, the rank has died.
  void depart(const Member& member, const std::optional<shm::Leave>& leave);
  /// Ends the group, because the daemon is stopping.
  void stop();
  /// The same, once the calls that are pending now have ended.
  void drain();
  bool has_ended() const { return stage_ == Stage::kEnded; }

  /// Does what can be done now, and reports whether there was anything.
  bool poll(Time now);
  /// Whether its ranks may make calls without ringing.
  bool has_lane() const { return stage_ == Stage::kRunning && session_->has_lane(); }
  /// Asks the ranks to ring from now on. False if there is more to do after all.
  bool try_to_sleep(Time now);
  void on_wake();
  /// Shows the ranks that the daemon is alive.
  void heartbeat() {
    if (session_) session_->heartbeat();
  }

 private:
  static constexpr Node kLead{0};

  enum class Stage {
    kJoining,
    /// Every node has joined, and they are opening their links before they tell their ranks.
    kLinking,
    kRunning,
    kEnded,
  };

  /// Why the collectives from `completed` on fail. It takes effect when those before are complete.
  struct Fate {
    std::uint64_t completed = 0;
    StatusError cause;
  };

  std::byte* recv_buffer(Node from, const FrameHeader& header) override;
  void on_recv(Node from, const FrameHeader& header) override;
  void on_message(Node from, const GroupMessage& message) override;
  void link_opened() override;
  void link_severed(Node node) override { routes_->sever(node); }
  bool depends_on(Node node) const override;
  void node_lost(Node node, const std::string& reason, bool frames_lost) override;
  void node_died(Node node, Duration silence) override;
  void cut_off(const std::string& reason) override;

  void on(Node from, const Ready&);
  void on(Node from, const Withdrawal& withdrawal);
  void on(Node from, const OpenLinks&);
  void on(Node from, const Start&);
  void on(Node from, const Ended& ended);
  void on(Node from, const Left& left);
  void on(Node from, const TimeoutQuery& query);
  void on(Node from, const TimeoutReport& report);
  void on(Node from, const ShrinkVote& headcount);
  void on(Node from, const Excluded& excluded);
  void on(Node from, const UnknownGroup&);
  void on(Node from, const ViewRequest&);
  void on(Node from, shm::NodeView view);

  /// Runs what may throw, and fails the group if it does. One group's fault must not end others.
  void guarded(const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      fail(cause_of(error));
    }
  }
  StatusError cause_of(const std::exception& error) const;
  Share share() const;
  LocalRank* find_occupant(const Member& member);
  bool is_on(Node node, Rank rank) const {
    return index(rank) < roster_.ranks.size() && roster_.ranks[index(rank)].node == node;
  }
  void open_session();
  void say_ready();
  void start();
  /// As `fail`. But a node that has said that it is ready lets node 0 decide whether the join fails
  /// or the group after it, since node 0 may have told others to start.
  void withdraw(StatusError cause);
  /// Fails the group. An heir that has not started then never does.
  void refuse(StatusError cause);
  void on_join_overdue();
  void on_call_overdue();
  TimeoutReport report_on(std::uint64_t call, Time now);
  void conclude_inquiry();
  shm::NodeView view(Time now, bool with_links) const;

  std::uint64_t completed() const { return session_ ? session_->completed() : 0; }
  /// Blames the node's ranks, but not those that had left in good order.
  StatusError blame_node(Node node, huddle_status status, std::string_view fate) const;
  void fail(StatusError cause);
  void doom(std::optional<Fate>& known, Fate fate);
  void meet_fate();
  void end_in_failure();
  void end();
  void tell_all(const GroupMessage& message);
  void retire_if_unused();

  StatusError left_out(Rank rank) const;
  /// The node will have no part in a shrink.
  void exclude_node(Node node);
  void begin_census(std::int64_t timeout_ms);
  /// Returns when the next of this node's ranks that have not asked to go on will be too late.
  Time exclude_absent_ranks(Time now);
  void advance_shrink();
  /// Ends the shrink on this node, with its last report.
  void bequeath(ShrinkVote last);
  void tell_heir_of_exclusions();
  void tell_heir_of_deaths(Group& heir, const std::vector<Rank>& survivors) const;
  /// Of ranks that were counted as survivors, but have not come to this heir.
  StatusError blame_dropouts(const std::vector<Rank>& ranks) const;
  std::vector<Rank> dead_among(std::vector<Rank> ranks) const;
  /// In place of attaching. `heirs` are all of this node's ranks, though some may have died.
  void inherit(std::vector<LocalRank> heirs);

  const Services& services_;
  Owner& owner_;
  const shm::Roster roster_;
  const Token id_;
  const Node self_;
  Account& account_;
  const Charge as_group_;
  const Charge for_roster_;
  const std::int64_t join_timeout_ms_;
  std::vector<LocalRank> occupants_;
  const std::shared_ptr<GroupStats> stats_;
  std::vector<std::weak_ptr<ViewListener>> listeners_;

  Stage stage_ = Stage::kJoining;
  /// By node. Only node 0 learns who is ready, unless the group is an heir.
  std::vector<bool> ready_;
  /// By node: how many of its ranks have not left. 0 too if the group has failed there.
  std::vector<std::size_t> remaining_;
  /// By rank.
  std::vector<bool> has_left_;
  /// A rank has left, which ends collectives only.
  std::optional<Fate> closure_;
  std::optional<Fate> failure_;
  bool had_started_ = false;
  Time draining_since_ = kNever;
  /// It was made by a shrink.
  bool is_heir_ = false;
  bool is_refused_ = false;
  /// It has withdrawn, and node 0 has not answered.
  bool awaits_lead_ = false;

  /// Even after a failure, since the survivors may yet shrink the group.
  const std::unique_ptr<GroupRegistration> registration_;
  std::optional<Routes> routes_;
  /// From when all of this node's ranks have attached.
  std::optional<Session> session_;
  std::optional<TimeoutDiagnosis> inquiry_;
  Timer join_overdue_;
  bool join_extended_ = false;
  Timer call_overdue_;
  Timer inquiry_overdue_;
  /// While this is set, a failure waits for receipts that it may have overtaken.
  Timer receipts_overdue_;

  ShrinkAgreement census_;
  /// When this node first heard that a rank wants to shrink the group.
  Time census_began_ = kNever;
  std::optional<Token> heir_id_;
  /// Ranks that their own nodes have put out, until the heir knows.
  std::set<Rank> excluded_elsewhere_;
  /// Ranks that their own nodes have seen die.
  std::set<Rank> dead_;
  std::int64_t census_timeout_ms_ = 0;
  Timer census_overdue_;
};

}  // namespace huddle::daemon
