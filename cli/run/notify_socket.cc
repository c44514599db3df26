#include "cli/run/notify_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>

#include "base/unix_channel.h"

namespace huddle::cli {
namespace {

/// A notification is lines of the form NAME=VALUE. Gives an empty string if none has this name.
std::string notified_value(std::string_view notification, std::string_view name) {
  const std::string lines = concat("\n", notification, "\n");
  const std::string prefix = concat("\n", name, "=");
  const std::size_t found = lines.find(prefix);
  if (found == std::string::npos) return {};
  const std::size_t start = found + prefix.size();
  return lines.substr(start, lines.find('\n', start) - start);
}

}  // namespace

NotifySocket::NotifySocket(const std::string& path)
    : socket_(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0),
              "cannot open a socket") {
  const UnixAddress address{path};
  if (::bind(socket_.get(), address.get(), address.size()) != 0) {
    const int code = errno;
    throw system_error("cannot listen at " + path, code);
  }
}

std::optional<std::string> NotifySocket::await_ready(Time deadline) const {
  std::array<char, 4096> buffer{};
  while (await(socket_.get(), POLLIN, deadline)) {
    const ssize_t bytes = ::recv(socket_.get(), buffer.data(), buffer.size(), 0);
    if (bytes < 0) break;
    const std::string_view notification(buffer.data(), static_cast<std::size_t>(bytes));
    if (notified_value(notification, "READY") == "1") {
      return notified_value(notification, "X_HUDDLE_METRICS");
    }
  }
  return std::nullopt;
}

}  // namespace huddle::cli
