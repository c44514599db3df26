#include "libclient/bootstrap/shrink.h"

#include <algorithm>

#include "libclient/bootstrap/attach.h"

namespace huddle::client {

std::shared_ptr<Group> shrink(Group& old) {
  const shm::Roster& roster = old.roster();
  const shm::Rank rank{old.rank()};
  try {
    const unsigned aborts = old.aborts();
    old.fail_for_shrinking();
    // The daemon enforces the timeout, so this rank checks only for an abort or the daemon's death.
    const auto check = [&] {
      if (old.aborts() != aborts) {
        throw StatusError(HUDDLE_ERROR_ABORTED, concat("rank ", old.rank(), " aborted it"),
                          old.rank());
      }
      old.require_daemon();
    };
    const auto blame = [&](huddle_status status, const std::string& reason) {
      return roster.blame({rank}, status, reason);
    };
    check();
    std::shared_ptr<Connection> daemon;
    try {
      daemon = old.daemon().open_another(check);
    } catch (const StatusError& error) {
      if (error.status != HUDDLE_ERROR_QUOTA) throw;
      const StatusError obstacle(error.status, "cannot take part: " + error.message);
      old.daemon().send(shm::CannotShrink{obstacle});
      throw blame(obstacle.status, obstacle.message);
    }
    daemon->send(shm::Shrink{old.id(), rank, old.timeout_ms()});
    const std::vector<shm::Rank> survivors = daemon->expect<shm::Shrunk>(check).survivors;
    const auto new_rank = static_cast<int>(std::ranges::find(survivors, rank) - survivors.begin());
    return enter_group(daemon, roster.subset(survivors, {}, roster.name), new_rank, old.options(),
                       check, blame);
  } catch (const StatusError& error) {
    throw roster.explain(error, "shrinking group " + quote(roster.name));
  }
}

}  // namespace huddle::client
