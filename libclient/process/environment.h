// The environment variables that libhuddle reads, beyond those in base/environment.h. An empty one
// counts as unset.
#pragma once

#include <cstdint>
#include <string>

#include "base/environment.h"

namespace huddle::client {

struct Membership {
  int rank = 0;
  int size = 0;
};

struct JobIdentity {
  /// Empty if nothing names the job.
  std::string name;
  /// Whether the name identifies a single run. If not, several runs may share it, such as all those
  /// started in one allocation.
  bool is_of_one_run = false;
};

/// From RANK and WORLD_SIZE, or else from Open MPI's, MPICH's or Slurm's variables.
Membership membership_from_launcher();
/// HUDDLE_STORE, or else a TCP store at MASTER_ADDR, on the port after MASTER_PORT.
std::string default_store_url();
/// HUDDLE_TIMEOUT, or 30 minutes. Negative for no limit.
std::int64_t default_timeout_ms();
std::int64_t default_weight();
/// HUDDLE_PARTIALS, as a HUDDLE_JOIN_ flag or 0.
std::uint64_t default_partials();
/// HUDDLE_JOB, or else the launcher's or scheduler's name for the job. `world_size` is the size of
/// the group being joined, or 0 if that group is known to be only a part of the job.
JobIdentity job_identity(int world_size);
/// What the user knows the job as: HUDDLE_JOB, the scheduler's name for it, or else its program.
std::string job_name();
/// Whether the launcher or HUDDLE_IFNAME says that a group of `size` is all on this machine.
bool is_on_one_machine(int size);
/// Whether GLOO_DEVICE_TRANSPORT asks for TLS.
bool wants_encryption();
/// Whether HUDDLE_LANE allows the lane, as it does by default.
bool lane_is_on();
/// HUDDLE_PEER_TIMEOUT, or 0 if the daemon's setting applies.
std::uint32_t peer_timeout_ms();
/// HUDDLE_LISTEN, checked. Empty if it is not set.
std::string named_listen_address();
/// HUDDLE_METRICS, checked. Empty if it is not set, or is "off".
std::string checked_metrics_address();
/// Identifies the scheduler's job and step, if any.
std::string scheduler_job();

/// HUDDLE_FORK_LIMIT, or 256 MiB: how many bytes of huddle_alloc memory a fork copies.
std::uint64_t fork_limit();

}  // namespace huddle::client
