// What a job's nodes have told of it in one survey. Times are in nanoseconds.
#pragma once

#include <string>
#include <vector>

#include "base/machine.h"
#include "shm/messages/node_view.h"
#include "shm/messages/roster.h"

namespace huddle::shm {

/// What a group is, and whether it still runs.
struct GroupSummary {
  enum class State : std::int32_t { kJoining, kRunning, kFailed, kEnded };

  std::string name;
  /// The id is the same on all of the group's nodes. It is not secret.
  std::string id;
  std::uint32_t size = 0;
  /// As in Roster.
  std::vector<std::int32_t> global_ranks;
  State state = State::kJoining;
  /// Why the group has failed.
  std::string cause;
  /// The time since the group was created, or since it ended or failed.
  std::int64_t age = 0;

  bool is_over() const { return state != State::kJoining && state != State::kRunning; }
  /// Gives kNobody for a number that is no rank of the group.
  std::int32_t global_rank(std::int32_t rank) const {
    const auto place = static_cast<std::size_t>(rank);
    if (place >= size) return kNobody;
    return place < global_ranks.size() ? global_ranks[place] : rank;
  }
  std::int32_t global_rank(Rank rank) const { return global_rank(static_cast<std::int32_t>(rank)); }

  void fields(auto& codec) { codec(name, id, size, global_ranks, state, cause, age); }
};

/// One node's part of one of the job's groups.
struct GroupPart : GroupSummary {
  NodeView view;
  RecentWaits recent_waits;
  /// Its latest calls, oldest first, if they were asked for. Their times are by the clock of the
  /// node that asked.
  std::vector<TraceEntry> trace;
  /// For each collective of the trace, how long after its start each of the view's ranks called it.
  /// It is negative for a rank that has not.
  std::vector<std::int64_t> arrivals;

  void fields(auto& codec) {
    codec(static_cast<GroupSummary&>(*this), view, recent_waits, trace, arrivals);
  }
};

/// A join in which a rank of the job is waiting at a store. Ranks are global ranks.
struct JoinWait {
  static constexpr std::size_t kMaxAbsent = 64;

  std::string group;
  std::int64_t age = 0;
  /// The join's rank 0 waits for the ranks that have not come, and the others wait for it.
  std::vector<std::int32_t> absent;

  void fields(auto& codec) { codec(group, age, absent); }
};

/// One way in which the job's groups or joins have failed on a node. Ranks are global ranks.
struct JobFailure {
  StatusError error;
  std::int64_t age = 0;
  /// The node's ranks, other than the culprit, that have had a call fail of it.
  std::vector<std::int32_t> victims;

  void fields(auto& codec) { codec(error, age, victims); }
};

struct JobRank {
  /// The global rank.
  std::int32_t rank = 0;
  /// The pid in the rank's own namespace.
  std::int32_t pid = 0;
  /// It has died, or has left all of the job's groups.
  bool is_gone = false;
  std::optional<JoinWait> join;
  /// This is found only for a rank that has made no call for a moment.
  ProcessState state = ProcessState::kUnknown;

  void fields(auto& codec) { codec(rank, pid, is_gone, join, state); }
};

struct JobNode {
  enum class Presence : std::uint8_t {
    kAnswered,
    /// It was asked, and has not answered.
    kSilent,
    /// The job no longer runs there, or the node was not asked.
    kAbsent,
  };

  Token id;
  std::string host;
  Presence presence = Presence::kAbsent;
  std::vector<JobRank> ranks;
  /// The job's nodes from which it has heard nothing for a while, on one of its connections.
  std::vector<Token> silent_links;
  std::vector<GroupPart> groups;
  std::vector<JobFailure> failures;

  void fields(auto& codec) { codec(id, host, presence, ranks, silent_links, groups, failures); }
};

struct JobStatus : JobInfo {
  std::uint32_t user = 0;
  /// The time since the job came to the node that asked, and the time of asking by its clock.
  std::int64_t age = 0;
  std::int64_t now = 0;
  /// The node that asked comes first.
  std::vector<JobNode> nodes;

  void fields(auto& codec) { codec(static_cast<JobInfo&>(*this), user, age, now, nodes); }
};

}  // namespace huddle::shm
