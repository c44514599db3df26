// How ranks agree on a roster, through a store that may hold the keys of earlier attempts and of
// other jobs. It needs only set, get and remove.
//
// **The round.** A rank posts a greeting with a fresh nonce, and waits at a key named after that
// nonce, which cannot be stale. Rank 0 answers there with an invitation that names this round. The
// rank greets again, echoing the round, which shows rank 0 that this greeting is not stale either.
// When all have done so, rank 0 posts the roster and tells each rank to take it.
//
// **Other jobs.** All of those keys are named after the job and the members that were asked for, so
// only ranks that agree on both can meet. Rank 0 also keeps rewriting a beacon, there and under the
// group's name alone. A rank that finds only another job's beacon alive gives up, and names both.
//
// **Rivals.** Two processes that claim one rank write the same key. Each keeps reading it back, and
// one that finds the other's posts an objection, which fails the join on all. Rank 0 leaves time
// for that wherever it has seen a sign of a rival, or cannot tell that its ranks are of one job.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "libclient/bootstrap/history.h"
#include "libclient/process/process.h"
#include "libclient/stores/store.h"
#include "shm/messages/roster.h"

namespace huddle::client {

/// How long the others wait for a rank 0 that has died in the middle of a join to be started again.
inline constexpr std::chrono::seconds kTimeToRestart{2};

/// What a rank asks of its daemon, if the group spans nodes.
struct EncryptionNeeds {
  /// The fingerprint of the cluster key that its configuration names, in hex. Empty for none.
  std::string key;
  bool needs_some_key = false;

  void fields(auto& codec) { codec(key, needs_some_key); }
};

struct JoinParams {
  std::string group;
  int rank = 0;
  int size = 0;
  std::int64_t timeout_ms = 0;
  Time deadline;
  std::uint64_t flags = 0;
  std::uint32_t weight = 1;
  bool uses_lane = true;
  /// Empty if neither the user nor a launcher has given one.
  std::string job;
  /// Whether that tells this run from all others.
  bool job_is_one_run = false;
  /// As in the roster.
  std::uint64_t rendezvous_id = 0;
  /// As in the roster.
  std::vector<std::int32_t> global_ranks;
  Process process;
  History history;
  /// It has named its members, and has had its global rank in a world that held them all. So it
  /// has met each of them.
  bool knows_its_members = false;
  EncryptionNeeds encryption;

  std::int32_t global_rank() const {
    return global_ranks.empty() ? rank : global_ranks[static_cast<std::size_t>(rank)];
  }
};

/// A rank's daemon, as the rendezvous needs it.
class LocalDaemon {
 public:
  virtual const shm::NodeInfo& node() const = 0;
  /// Who the daemon takes this process for.
  virtual std::uint32_t user() const = 0;
  /// Afterwards its card has addresses.
  virtual void listen(bool spans_machines) = 0;
  /// For rank 0, which attaches first. Returns the secret, encrypted for each node.
  virtual std::vector<Token> attach_first(shm::Roster roster) = 0;
  virtual void attach(shm::Roster roster, const Token& encrypted_secret) = 0;
  /// Returns once every rank has attached. Meanwhile it calls `check`, which may throw.
  virtual void await_everyone(const std::function<void()>& check) = 0;

 protected:
  ~LocalDaemon() = default;
};

/// Returns once all ranks have attached to their daemons, and removes what it put in the store.
/// Gives the ids of their processes.
std::vector<std::uint64_t> rendezvous(const JoinParams& params, Store& store, LocalDaemon& daemon);

/// For a rank that cannot join: tells those that are at the store within a moment.
void withdraw(const JoinParams& params, Store& store, const StatusError& fault);

/// For a rank 0 that finds another process hosting its store. If that is a rival, both fail, and
/// this throws. If it is gathering another job, this says which.
std::optional<std::string> check_other_root(const JoinParams& params, Store& store);

}  // namespace huddle::client
