#pragma once

#include <vector>

#include "libclient/bootstrap/rendezvous.h"

namespace huddle::client {

/// Makes known which ranks a join is waiting for.
///
/// If the process is in the group's job already, it tells its daemon. The join then counts in the
/// job's root cause like any call, and this prints what the daemon asks it to. For a job's first
/// group no daemon knows the job, so one rank prints the absent ranks by itself.
class JoinWarning {
 public:
  explicit JoinWarning(const JoinParams& params) : me_(params) {}

  /// Call this often while the rank waits. `daemon` may be null. `may_print` must be set on just
  /// one of the join's ranks.
  void on_absent(LocalDaemon* daemon, const std::vector<int>& ranks, bool may_print);
  void on_all_present() const;

 private:
  void tell_daemon(LocalDaemon& daemon, const std::vector<int>& ranks);
  void print_if_due(const std::vector<int>& ranks);

  const JoinParams& me_;
  const Time began_ = Clock::now();
  /// The absent ranks that the daemon has last been told of.
  std::vector<std::int32_t> reported_;
  Time due_ = deadline_after(began_, me_.new_job.warn_after_ms);
  /// When the wait that this rank has warned of began.
  Time warned_wait_began_ = kNever;
};

}  // namespace huddle::client
