#include "daemon/app/systemd.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <systemd/sd-daemon.h>

namespace huddle::daemon {

using std::chrono::microseconds;

Descriptor Systemd::take_socket() {
  const int passed = sd_listen_fds(/*unset_environment=*/1);
  if (passed <= 0) return {};
  if (passed != 1 ||
      sd_is_socket(SD_LISTEN_FDS_START, AF_UNIX, SOCK_STREAM, /*listening=*/1) <= 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "the socket unit must have one ListenStream, with a path, and Accept=no");
  }
  fcntl(SD_LISTEN_FDS_START, F_SETFL, O_NONBLOCK);
  return Descriptor(SD_LISTEN_FDS_START);
}

Systemd::Systemd(EventLoop& loop, bool is_enabled)
    : is_enabled_(is_enabled), watchdog_(loop, [this] {
        tell("WATCHDOG=1");
        watchdog_.set_after(interval_);
      }) {
  std::uint64_t limit = 0;
  if (!is_enabled || sd_watchdog_enabled(/*unset_environment=*/0, &limit) <= 0) return;
  interval_ = microseconds(limit / 4);
  watchdog_.set_after(interval_);
}

void Systemd::tell_reloading() const {
  const auto now = std::chrono::duration_cast<microseconds>(Clock::now().time_since_epoch());
  tell(concat("RELOADING=1\nMONOTONIC_USEC=", now.count()));
}

void Systemd::tell(const std::string& state) const {
  if (is_enabled_) sd_notify(/*unset_environment=*/0, state.c_str());
}

}  // namespace huddle::daemon
