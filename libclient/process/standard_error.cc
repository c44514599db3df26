#include "libclient/process/standard_error.h"

#include <poll.h>
#include <unistd.h>

#include <climits>

#include "base/text.h"

namespace huddle::client {

void print_warning(std::string_view text) {
  // A pipe that has any room takes this much at once, and keeps it apart from other ranks' lines.
  const std::string line = concat("huddle: ", text).substr(0, PIPE_BUF - 1) + '\n';
  pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
  if (poll(&stream, 1, 0) != 1 || stream.revents != POLLOUT) return;
  [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, line.data(), line.size());
}

}  // namespace huddle::client
