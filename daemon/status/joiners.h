#pragma once

#include <sys/types.h>

#include <list>
#include <memory>

#include "base/clock.h"

namespace huddle::daemon {

/// The processes that have connected to the daemon, and are still waiting for their group's other
/// ranks in the store.
class Joiners {
 public:
  struct Joiner {
    pid_t pid;
    uid_t user;
    Time since;
  };
  /// The process is listed for as long as this exists.
  using Entry = std::shared_ptr<void>;

  Entry add(pid_t pid, uid_t user) {
    const auto place = all_.insert(all_.end(), {pid, user, Clock::now()});
    return {&*place, [this, place](void*) { all_.erase(place); }};
  }
  const std::list<Joiner>& all() const { return all_; }

 private:
  std::list<Joiner> all_;
};

}  // namespace huddle::daemon
