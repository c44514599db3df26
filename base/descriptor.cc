#include "base/descriptor.h"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>

namespace huddle {
namespace {

void close_and_keep_errno(int fd) {
  const int code = errno;
  ::close(fd);
  errno = code;
}

}  // namespace

void Descriptor::reset(int fd) {
  if (fd_ >= 0) close_and_keep_errno(fd_);
  fd_ = fd;
  if (fd < 0 || fd > STDERR_FILENO) return;
  fd_ = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close_and_keep_errno(fd);
}

StandardStreamGuard::StandardStreamGuard() {
  std::array<pollfd, 3> streams{{{STDIN_FILENO}, {STDOUT_FILENO}, {STDERR_FILENO}}};
  ::poll(streams.data(), streams.size(), 0);
  if (std::ranges::none_of(streams, [](const pollfd& it) { return it.revents == POLLNVAL; }))
    return;
  // open() takes the lowest free number.
  for (int fd = 0; (fd = ::open("/", O_PATH | O_CLOEXEC)) >= 0;) {
    if (fd > STDERR_FILENO) {
      ::close(fd);
      return;
    }
    is_held_[static_cast<std::size_t>(fd)] = true;
  }
}

StandardStreamGuard::~StandardStreamGuard() {
  for (int fd = 0; fd <= STDERR_FILENO; ++fd) {
    // The program may have put a stream of its own there meanwhile, with dup2.
    if (is_held_[static_cast<std::size_t>(fd)] && (fcntl(fd, F_GETFL) & O_PATH) != 0) {
      close_and_keep_errno(fd);
    }
  }
}

}  // namespace huddle
