#include "libclient/shrink.h"

#include <algorithm>

namespace huddle::client {

std::shared_ptr<Group> shrink(Group& old) {
  try {
    const unsigned aborts = old.aborts();
    old.fail_for_shrinking();
    // The daemon keeps the time, so it is the daemon that needs watching.
    const auto check = [&] {
      if (old.aborts() != aborts) {
        throw shm::Error(HUDDLE_ERROR_ABORTED, shm::concat("rank ", old.rank(), " aborted it"),
                         old.rank());
      }
      old.require_daemon();
    };
    check();
    auto daemon = old.daemon().open_another(check);
    const shm::Rank rank{old.rank()};
    daemon->send(shm::Shrink{old.id(), rank, old.timeout_ms()});
    const auto [survivors, secret] = daemon->expect<shm::Shrunk>(check);

    Admission admission{
        old.roster().subset(survivors, secret, old.roster().name),
        static_cast<int>(std::find(survivors.begin(), survivors.end(), rank) - survivors.begin()),
        daemon->expect<shm::Joined>(check)};
    return std::make_shared<Group>(std::move(admission), std::move(daemon), old.habits());
  } catch (const shm::Error& error) {
    throw error.about("shrinking group " + shm::quote(old.roster().name));
  }
}

}  // namespace huddle::client
