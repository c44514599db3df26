#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "daemon/cluster/cluster.h"
#include "daemon/groups/groups.h"
#include "daemon/status/joiners.h"

namespace huddle::daemon {

/// Describes this daemon, for the metrics and for the `huddle` command.
class Inspector {
 public:
  /// Gathers what `user` may see, from other nodes too, and calls `on_done` once from the event
  /// loop. Destroying the query cancels it.
  class StatusQuery {
   public:
    using OnDone = std::function<void(const shm::DaemonStatus&)>;

    StatusQuery(Inspector& inspector, shm::Inspect request, uid_t user, OnDone on_done);

   private:
    void begin();
    void add_jobs();

    Inspector& inspector_;
    const shm::Inspect request_;
    const uid_t user_;
    shm::DaemonStatus status_;
    /// The jobs must outlast their surveys.
    std::vector<std::shared_ptr<Job>> jobs_;
    std::list<Survey> surveys_;
    std::size_t awaited_ = 0;
    Timer start_;
    std::optional<Timer> charge_;
    Timer end_;
  };

  Inspector(Groups& groups, const Cluster& cluster, const Accounts& accounts)
      : groups_(groups), cluster_(cluster), accounts_(accounts) {}

  /// The fields that only the Daemon knows: `is_private` and `metrics`.
  shm::DaemonStatus fixed_status;
  Joiners joiners;

  /// The status with all users' groups, as this node alone sees them.
  shm::DaemonStatus for_metrics() const;

 private:
  shm::DaemonStatus describe_node(const auto& is_visible) const;
  /// The status without its jobs.
  shm::DaemonStatus describe(const shm::Inspect& request, uid_t user) const;
  /// What is left of a job that has gone: this node's part of its groups.
  shm::JobStatus describe_past_job(const shm::GroupStatus& newest_group) const;

  Groups& groups_;
  const Cluster& cluster_;
  const Accounts& accounts_;
  const Time started_ = Clock::now();
  /// When each user may next be answered.
  std::map<uid_t, Time> next_allowed_;
};

}  // namespace huddle::daemon
