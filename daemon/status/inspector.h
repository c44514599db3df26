#pragma once

#include <functional>
#include <memory>

#include "daemon/control/cluster.h"
#include "daemon/groups/groups.h"

namespace huddle::daemon {

/// Describes this daemon, for the metrics and for clients.
class Inspector {
 public:
  /// A description that other nodes are still adding to. Destroying it calls it off.
  class Survey {
   public:
    using OnDone = std::function<void(const shm::DaemonStatus&)>;

    Survey(EventLoop& loop, shm::DaemonStatus status, OnDone on_done);

   private:
    friend class Inspector;

    void ask(Group& group, std::size_t place);

    shm::DaemonStatus status_;
    std::vector<std::shared_ptr<Group::ViewListener>> listeners_;
    std::size_t awaited_ = 0;
    Timer end_;
  };

  Inspector(Groups& groups, const Cluster& cluster, const Accounts& accounts)
      : groups_(groups), cluster_(cluster), accounts_(accounts) {}

  /// What only the daemon's main knows: `is_private` and `metrics`.
  shm::DaemonStatus facts;

  /// Every user's groups that have a rank here, as this node sees them.
  shm::DaemonStatus for_metrics() const;
  /// What `user` may see. `on_done` is called once, from the loop.
  std::unique_ptr<Survey> survey(const shm::Inspect& request, uid_t user, Survey::OnDone on_done);

 private:
  shm::DaemonStatus describe_node(const auto& is_visible) const;

  Groups& groups_;
  const Cluster& cluster_;
  const Accounts& accounts_;
  const Time started_ = Clock::now();
};

}  // namespace huddle::daemon
