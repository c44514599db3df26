#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>

#include "daemon/cluster/cluster.h"
#include "daemon/groups/groups.h"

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
    void request_views(Group& group, std::size_t place);

    Inspector& inspector_;
    const shm::Inspect request_;
    const uid_t user_;
    shm::DaemonStatus status_;
    std::vector<std::shared_ptr<StatusViews::Listener>> listeners_;
    std::size_t awaited_ = 0;
    Timer start_;
    Timer end_;
  };

  /// While this exists, the status lists a client as joining.
  using JoinerEntry = std::shared_ptr<void>;

  Inspector(Groups& groups, const Cluster& cluster, const Accounts& accounts)
      : groups_(groups), cluster_(cluster), accounts_(accounts) {}

  /// The fields that only the Daemon knows, and sets once: `is_private` and `metrics`.
  shm::DaemonStatus fixed_status;

  /// The status with all users' groups, as this node alone sees them.
  shm::DaemonStatus for_metrics() const;
  JoinerEntry add_joiner(pid_t pid, uid_t user);

 private:
  struct Joiner {
    pid_t pid;
    uid_t user;
    Time since;
  };

  shm::DaemonStatus describe_node(const auto& is_visible) const;
  /// `groups` receives the live groups, which come first in the status and in the same order.
  shm::DaemonStatus describe(const shm::Inspect& request, uid_t user,
                             std::vector<Group*>& groups) const;

  Groups& groups_;
  const Cluster& cluster_;
  const Accounts& accounts_;
  const Time started_ = Clock::now();
  std::list<Joiner> joiners_;
  /// When each user may next be answered.
  std::map<uid_t, Time> next_allowed_;
};

}  // namespace huddle::daemon
