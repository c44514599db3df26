#pragma once

#include <map>
#include <set>
#include <vector>

#include "daemon/cluster/network.h"
#include "daemon/ranks/history.h"
#include "daemon/ranks/member.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

class RecordWriter;

/// The parts of the daemon that all of its jobs share.
struct JobServices {
  Token self;
  EventLoop& loop;
  Network& network;
  const GroupHistory& history;
  /// Null if the daemon keeps no records.
  RecordWriter* records;
};

/// What a job needs of one of its groups.
class JobGroup {
 public:
  virtual const shm::Roster& roster() const = 0;
  virtual const std::shared_ptr<GroupStats>& stats() const = 0;
  /// Reads what the ranks have done without ringing the doorbell. That may fail the group.
  virtual void catch_up(Time now) = 0;
  virtual shm::NodeView own_view(Time now, bool with_links) const = 0;
  /// Whether the group is joining or running on that node.
  virtual bool runs_on(Node node) const = 0;
  /// See Overlay.
  virtual std::vector<Node> neighbours() const = 0;
  /// Null unless the rank is attached.
  virtual Member* member(std::size_t local_rank) const = 0;

 protected:
  ~JobGroup() = default;
};

/// What this node knows of a job without asking any other: its groups here, and where the ranks of
/// those groups are.
class LocalJob {
 public:
  using Purpose = SurveyRequest::Purpose;

  LocalJob(const JobServices& services, shm::JobInfo info, uid_t user)
      : services_(services), info_(std::move(info)), user_(user) {}

  const JobServices& services() const { return services_; }
  const shm::JobInfo& info() const { return info_; }
  uid_t user() const { return user_; }

  void add(JobGroup& group);
  void remove(JobGroup& group);
  const std::vector<JobGroup*>& groups() const { return groups_; }
  /// When the newest group was added.
  Time last_joined() const { return last_joined_; }
  void catch_up();

  /// A local rank that is waiting in a join.
  struct Join {
    std::int32_t rank = 0;
    Time since;
    shm::JoinWait wait;
  };
  void set_join(Member& member, std::int32_t rank, shm::JoinWait wait);
  void remove_join(Member& member) { joins_.erase(&member); }
  /// By the connection on which each is joining.
  const std::map<Member*, Join>& joins() const { return joins_; }

  /// See shm::JobFailure. `since` is when the group that has failed came to this node.
  void add_failure(const StatusError& error, const std::vector<std::int32_t>& victims, Time since);

  /// Whether the job runs on that node as that user.
  bool is_at(const Token& node, std::uint32_t user) const;
  bool is_here(std::int32_t global_rank) const;
  /// Does nothing unless the node is one of the job's.
  void send(const Token& node, decltype(ForJob::message) message) const;
  std::size_t nodes() const { return nodes_.size(); }
  /// It is equal on nodes that know of the same nodes.
  std::uint64_t hash_of_nodes() const { return hash_of_nodes_; }
  /// This node's neighbours in any of the job's groups, present or past.
  std::set<Token> neighbours() const;
  /// Whether fewer than so many of the job's nodes have a lower rank than all of this one's.
  bool is_among_first(std::size_t nodes) const;

  /// The job as this node alone sees it. The other nodes are listed as absent.
  shm::JobStatus status(Purpose purpose) const;
  /// This node's entry in that.
  shm::JobNode own_status(Purpose purpose) const;
  /// Marks the nodes of that status whose answers a survey should wait for as silent.
  void mark_awaited(shm::JobStatus& status, Purpose purpose) const;

 private:
  struct NodeEntry {
    std::shared_ptr<const shm::NodeInfo> info;
    std::uint32_t user = 0;
  };
  struct RankEntry {
    std::int32_t rank = 0;
    std::int32_t pid = 0;
    /// It is held by `nodes_`.
    const shm::NodeInfo* node = nullptr;
  };
  struct Failure {
    StatusError error;
    Time when;
    std::set<std::int32_t> victims;
  };

  const NodeEntry* find_node(const Token& id) const;
  /// Returns the entries' infos, by the nodes' numbers in the roster.
  std::vector<const shm::NodeInfo*> add_nodes(const shm::Roster& roster);
  void forget_nodes_without_ranks();
  void add_groups(shm::JobNode& own, Purpose purpose, Time now) const;
  void add_processes(shm::JobNode& own) const;

  const JobServices& services_;
  shm::JobInfo info_;
  const uid_t user_;
  /// Those of the job's first group here, and of its newest.
  Time created_ = kNever;
  Time last_joined_;
  std::vector<JobGroup*> groups_;
  /// These outlast the groups that have named them. They are sorted by id and by global rank.
  std::vector<NodeEntry> nodes_;
  std::vector<RankEntry> ranks_;
  std::uint64_t hash_of_nodes_ = 0;
  std::set<Token> past_neighbours_;
  std::map<Member*, Join> joins_;
  /// The oldest comes first.
  std::vector<Failure> failures_;
};

/// This node's part of a group that has gone.
shm::GroupPart part_of_past_group(const GroupStats& stats, Time now);

}  // namespace huddle::daemon
