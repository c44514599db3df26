#pragma once

#include <vector>

#include "libclient/bootstrap/rendezvous.h"
#include "libclient/process/standard_error.h"

namespace huddle::client {

/// Prints which ranks a join is waiting for. No daemon knows the group yet, so none can say that.
class JoinWarning {
 public:
  explicit JoinWarning(const JoinParams& params) : me_(params) {}

  /// Warns after HUDDLE_WARN_AFTER, and again whenever the wait has doubled. A group that grows
  /// expects to wait for its newcomers.
  void on_absent(const std::vector<int>& ranks) {
    const Time now = Clock::now();
    if (now < due_ || me_.is_growing) return;
    due_ = now + (now - began_);
    has_warned_ = true;
    const std::string who = list_ranks(
        ranks.size(), [&](std::size_t i) { return concat("rank ", me_.global_rank_of(ranks[i])); });
    print_warning(me_.new_job.has_waited(
        now - began_, concat(who, ranks.size() == 1 ? " has" : " have", " not joined group ",
                             quote(me_.shown_name()))));
  }

  void on_all_present() const {
    if (has_warned_) print_warning(me_.new_job.has_moved_on(Clock::now() - began_));
  }

 private:
  const JoinParams& me_;
  const Time began_ = Clock::now();
  Time due_ = deadline_after(began_, me_.new_job.warn_after_ms);
  bool has_warned_ = false;
};

}  // namespace huddle::client
