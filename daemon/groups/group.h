#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <vector>

#include "daemon/groups/join_protocol.h"
#include "daemon/groups/status_views.h"
#include "daemon/groups/suspension.h"
#include "daemon/jobs/jobs.h"

namespace huddle::daemon {

/// One group on this node. It joins, runs and ends, and passes each event from its ranks and from
/// the network to the parts that the event concerns:
///
/// - Membership: who is in the group, and how to reach them.
/// - Gossip: tells the nodes that are no contacts of departures and failures.
/// - JoinProtocol: starts all nodes together.
/// - Session: runs the calls.
/// - FailureState: which error the group ends with, and when.
/// - TimeoutDiagnosis: which rank is to blame for a timeout.
/// - ShrinkProtocol: turns the survivors of a failure into a new group.
/// - Suspension: which time does not count towards timeouts.
/// - StatusViews: describes the group.
///
/// It is also part of a Job, which explains waits that reach across groups.
///
/// group_departures.cc handles the ranks and nodes that go, and group.cc the rest.
class Group final : private GroupListener,
                    private JobGroup,
                    private FailureState::Owner,
                    private ShrinkProtocol::Owner {
 public:
  class Owner {
   public:
    /// Polls the group until it has had nothing to do for a while.
    virtual void wake(Group& group) = 0;
    /// Destroys the group later, when it is no longer on the stack.
    virtual void retire(Group& group) = 0;
    /// Creates a group with no rank attached. Throws as the constructor does, or if it exists.
    virtual Group& create(shm::Roster roster, const Token& id, Account& account,
                          std::int64_t join_timeout_ms) = 0;
    /// Null if this node has no such group.
    virtual Group* find(const Token& id) = 0;

   protected:
    ~Owner() = default;
  };

  /// `id` is the roster's `group_id`. Throws if the roster is not valid, if its nodes cannot work
  /// together, or if the user is at a quota.
  Group(const Services& services, Owner& owner, Jobs& jobs, shm::Roster roster, const Token& id,
        Account& account, std::int64_t join_timeout_ms);
  Group(const Group&) = delete;
  ~Group();

  const Token& id() const { return id_; }
  const std::shared_ptr<GroupStats>& stats() const override { return stats_; }
  const std::shared_ptr<Job>& job() const { return job_; }
  /// See StatusViews.
  shm::GroupStatus status(Time now, bool in_full) const;

  // Requests from this node's ranks.

  /// Throws if the group is another user's, has failed, or has no free place for the rank here.
  void attach(Member& member, const shm::Attach& request, uid_t user, const shm::Attached& answer);
  /// Whether it is the user's, and has come from that round of a join through a store.
  bool is_of(uid_t user, const Token& round) const {
    return user == account_.user() && round == roster_.round && round != Token();
  }
  /// See shm::FoundRoster.
  void send_roster(Member& member);
  void note_control_segment_mapped(const Member& member);
  /// The pid of the wanted rank, if this is its group, the user owns it, and it runs on this node.
  std::optional<std::int32_t> find_rank(const shm::FindRank& wanted, uid_t user) const;
  /// `member` is the rank's second connection, which is answered now or later. Throws if the rank
  /// may not ask.
  void shrink(Member& member, const shm::Shrink& request, uid_t user);
  /// The rank cannot take part in a shrink, so the shrink fails on all ranks.
  void refuse_shrink(const Member& member, const StatusError& obstacle);
  /// A connection has ended. If there is no `leave`, the rank has died.
  void depart(const Member& member, const std::optional<shm::Leave>& leave);
  /// Call it after `depart`. The result is empty unless that rank was the group's last here.
  DeliveryCheck watch_delivery();

  // Calls from the event loop.

  /// Does whatever can be done without waiting, and returns whether there was anything.
  bool poll(Time now);
  /// Whether its ranks can make collectives without ringing the doorbell.
  bool has_lane() const { return stage_ == Stage::kRunning && session_->has_lane(); }
  /// Records the calls that its ranks have made in the lane, and those that have just failed.
  void catch_up(Time now) override;
  /// Asks the ranks to ring the doorbell from now on. Returns false if there is work after all.
  bool try_to_sleep(Time now);
  void on_wake();
  /// Shows the ranks that the daemon is alive.
  void heartbeat();
  /// Fails the group, because the daemon is stopping.
  void stop();
  /// Stops the group once the calls that are pending now have ended.
  void drain();
  bool has_ended() const { return stage_ == Stage::kEnded; }

 private:
  /// A group whose join fails goes straight from kJoining to kEnded.
  enum class Stage { kJoining, kRunning, kEnded };

  // GroupListener.
  void on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) override;
  void on_message(Node from, const GroupMessage& message) override;
  void link_opened() override;
  void on_new_contact(Node node) override { membership_.send(node, Hello{}); }
  bool keeps(Node node, Time unused_since) const override;
  bool has_reached_all() const override { return membership_.is_known_everywhere(); }
  bool depends_on(Node node) const override;
  bool gives_up_on(Node node, const Silence& silence) const override;
  void node_lost(Node node, const std::string& reason, bool may_lack_frames) override;
  void node_died(Node node, Duration silence) override {
    // Only its neighbours would have heard of its votes.
    shrink_.on_node_died(node, membership_.overlay().is_mutual(node) ? silence : Duration::max());
  }
  void cut_off(const std::string& reason) override {
    node_lost(self_, reason, /*may_lack_frames=*/true);
  }

  // JobGroup.
  const shm::Roster& roster() const override { return roster_; }
  shm::NodeView own_view(Time now, bool with_links) const override {
    return views_.own_view(running_session(), now, with_links);
  }
  bool runs_on(Node node) const override { return !has_ended() && membership_.is_active(node); }
  std::vector<Node> neighbours() const override {
    return {membership_.overlay().neighbours().begin(), membership_.overlay().neighbours().end()};
  }
  Member* member(std::size_t local_rank) const override {
    return membership_.members()[local_rank];
  }

  // FailureState::Owner.
  void start() override;
  void end_in_failure(const StatusError& cause) override;

  // ShrinkProtocol::Owner.
  ShrinkProtocol& create_successor(shm::Roster roster) override;
  ShrinkProtocol* find_successor(const Token& id) override;
  void adopt_ranks(const std::vector<Member*>& members) override;
  void retire_if_unused() override;

  /// Runs `work`, and fails the group if it throws. One group's fault must not end the others.
  void guarded(const auto& work);
  Share share() const;
  const Session* running_session() const {
    return stage_ == Stage::kRunning ? &*session_ : nullptr;
  }
  std::uint64_t completed() const { return session_ ? session_->completed() : 0; }
  void open_session();
  void discount_suspension(Time now);
  void announce_leaving(Rank rank, const StatusError& cause);
  void on_left(Node from, const Left& left);
  void on_ended(Node from, const Ended& ended);
  void on_news(Node from, const News& news);
  void on_hearsay_of_leaving(Rank rank);
  /// The node is done with the group, so no word of its ranks will follow.
  void on_retired(Node node);
  bool may_have_left_unheard(Node node) const;
  void report_failed_calls();
  void report_failure(const StatusError& cause, const std::vector<std::int32_t>& victims);
  void end();

  const Services& services_;
  Owner& owner_;
  Jobs& jobs_;
  const shm::Roster roster_;
  const Token id_;
  const Node self_;
  Account& account_;
  const Charge group_charge_;
  const Charge memory_charge_;
  const std::shared_ptr<GroupStats> stats_;
  const std::shared_ptr<Job> job_;

  Membership membership_;
  Gossip gossip_;
  Routes routes_;
  /// It is created once all of this node's ranks have attached.
  std::optional<Session> session_;
  FailureState failure_;
  TimeoutDiagnosis diagnosis_;
  ShrinkProtocol shrink_;
  JoinProtocol join_;
  Suspension suspension_;
  StatusViews views_;

  Timeouts::Milliseconds peer_timeout_ = services_.timeouts.peer;
  /// The roster for ranks that have yet to attach, once one has asked.
  Descriptor shared_roster_;
  Stage stage_ = Stage::kJoining;
  bool has_started_ = false;
  /// By local rank: whether the job knows that one of its calls has failed.
  std::vector<bool> has_reported_call_ = std::vector<bool>(membership_.own_ranks().size());
  /// Ranks that others say have left, and whose last acknowledgements may still be on a link.
  std::set<Rank> rumoured_to_have_left_;
  /// While this is set, a group whose join has failed stays, to give the cause to late arrivals.
  Timer linger_;
};

}  // namespace huddle::daemon
