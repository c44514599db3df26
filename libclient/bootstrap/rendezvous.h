// The bootstrap: how ranks agree on a roster through a store, which may also hold the keys of
// earlier attempts and of other jobs. It needs only set, get and remove.
//
// **The round.** A rank posts a greeting with a fresh nonce, and waits at a key named after that
// nonce, which cannot be stale. Rank 0 answers there with an invitation that names this round. The
// rank greets again, echoing the round, which shows rank 0 that this greeting is not stale either.
// When all have done so, rank 0 posts the roster and tells each rank to read it.
//
// **The tree.** No rank deals with more than 32 others. In a larger group, a rank's parent in a
// tree does for it what rank 0 does above, and passes the greetings of all ranks below it up in a
// bundle. Rank 0 posts its verdict under one key too, for ranks whose parents have failed them. One
// rank of each node reads the roster, and the others get it from their daemon. The larger the
// group, the less often its waiting ranks read the store.
//
// **Other jobs.** All of those keys are named after the job and the members that were asked for, so
// only ranks that agree on both find each other. Rank 0 also keeps rewriting a beacon, which is a
// heartbeat record, both among those keys and under the group's name alone. A rank that finds only
// another job's beacon alive gives up, with an error that names both jobs.
//
// **Rivals.** Two processes that claim the same rank are rivals, and write the same key. Each keeps
// reading it back. One that finds the other's record posts an objection, which fails the join on
// all ranks. Rank 0 delays the roster to leave time for that if it has seen a sign of a rival, or
// cannot tell that all ranks belong to one job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "libclient/bootstrap/history.h"
#include "libclient/process/process.h"
#include "libclient/stores/store.h"
#include "shm/messages/messages.h"

namespace huddle::client {

/// How long the others wait for a rank 0 that has died in the middle of a join to be started again.
inline constexpr std::chrono::seconds kTimeToRestart{2};

/// The encryption that a rank requires of its daemon, if the group spans nodes.
struct EncryptionNeeds {
  /// The fingerprint of the cluster key that its configuration names, in hex. Empty for none.
  std::string key;
  bool needs_some_key = false;

  void fields(auto& codec) { codec(key, needs_some_key); }
};

struct JoinParams {
  std::string group;
  /// What users see in place of `group`, if that is not empty.
  std::string label;
  int rank = 0;
  int size = 0;
  std::int64_t timeout_ms = 0;
  Time deadline;
  std::uint64_t flags = 0;
  std::uint32_t weight = 1;
  /// Called while the rank waits for others at the store. What it throws ends the join.
  std::function<void()> check = [] {};
  /// The rank has an old group to go back to. If it times out, it gives the other ranks the status
  /// HUDDLE_PENDING, so that the newcomers wait for its next try.
  bool is_growing = false;
  /// The job's identity. Empty if neither the user nor a launcher has given one.
  std::string job;
  /// Whether `job` tells this run from all others.
  bool job_is_one_run = false;
  /// The job that the group starts, unless it is part of one in `history`. An id of 0 stands for a
  /// new one.
  shm::JobInfo new_job;
  JobLatitude latitude;
  /// The job that this process is in already, if the group's global ranks are known to be its.
  std::optional<std::uint64_t> own_job;
  /// See shm::Roster.
  std::uint64_t rendezvous_id = 0;
  /// See shm::Roster.
  std::vector<std::int32_t> global_ranks;
  Process process;
  History history;
  /// The caller listed the members, and this process has had the same global rank in a world that
  /// held them all. So it has already been in a group with each of them.
  bool knows_its_members = false;
  EncryptionNeeds encryption;
  /// How many children a rank has in the tree.
  int fan_out = 32;

  bool has_relays() const { return size > fan_out + 1; }
  int parent_of(int member) const { return (member - 1) / fan_out; }
  const std::string& shown_name() const { return label.empty() ? group : label; }
  std::int32_t global_rank_of(int member) const {
    return global_ranks.empty() ? member : global_ranks[static_cast<std::size_t>(member)];
  }
  std::int32_t global_rank() const { return global_rank_of(rank); }
};

/// A rank's daemon, as the rendezvous needs it.
class LocalDaemon {
 public:
  virtual const shm::NodeInfo& node() const = 0;
  /// This process's uid, as the daemon sees it.
  virtual std::uint32_t user() const = 0;
  /// Makes the daemon listen for peers. Afterwards node() includes its addresses.
  virtual void listen(bool spans_machines) = 0;
  /// For rank 0, which attaches first. Returns the secret, encrypted for each node.
  virtual std::vector<Token> attach_first(shm::Roster roster) = 0;
  /// See shm::FindRoster.
  virtual std::optional<shm::Roster> find_roster(const Token& round, Duration patience) = 0;
  /// There is no secret if the roster is from `find_roster`.
  virtual void attach(shm::Roster roster, const std::optional<Token>& encrypted_secret) = 0;
  /// Returns once every rank has attached. Meanwhile it calls `check`, which may throw.
  virtual void await_everyone(const std::function<void()>& check) = 0;
  /// See JoinWarning for these two.
  virtual void report_wait(const shm::WaitingToJoin& /*wait*/) {}
  virtual std::optional<shm::Warning> take_warning() { return std::nullopt; }

 protected:
  ~LocalDaemon() = default;
};

/// Returns the process ids of all ranks, once they have attached to their daemons. It removes what
/// it put in the store.
std::vector<std::uint64_t> rendezvous(const JoinParams& params, Store& store, LocalDaemon& daemon);

/// Reports why this rank cannot join to the ranks that are at the store, or arrive within a moment.
void withdraw(const JoinParams& params, Store& store, const StatusError& fault);

/// Called by a rank 0 that finds another process hosting its store. If that is a rival for the same
/// group, both fail, and this throws. If it belongs to another job, this returns a description.
std::optional<std::string> check_other_root(const JoinParams& params, Store& store);

}  // namespace huddle::client
