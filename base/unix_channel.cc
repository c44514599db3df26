#include "base/unix_channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <cstring>

#include "base/text.h"

namespace huddle {
namespace {

/// Reading stops once a message is whole, so only the descriptors of three messages are ever held:
/// the last that was received, one that is partly read, and the one after it.
constexpr std::size_t kMaxDescriptors = 6;
/// The kernel's limit for one message. It would close any that did not fit, on this thread.
constexpr std::size_t kMaxDescriptorsPerMessage = 253;
constexpr std::size_t kReadBytes = 16 << 10;

struct alignas(cmsghdr) ControlBuffer {
  std::array<char, CMSG_SPACE(kMaxDescriptorsPerMessage * sizeof(int))> bytes{};
};

}  // namespace

UnixAddress::UnixAddress(const std::string& path)
    : size_(static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size())) {
  if (path.empty() || path.size() >= sizeof address_.sun_path) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("the socket path ", quote(path), " has ", path.size(),
                             " bytes, but must have 1 to ", sizeof address_.sun_path - 1));
  }
  path.copy(address_.sun_path, path.size());
  if (is_abstract(path)) address_.sun_path[0] = '\0';
}

bool await(int fd, short events, Time deadline) {
  pollfd watched{.fd = fd, .events = events};
  do {
    if (::poll(&watched, 1, milliseconds_until(deadline)) > 0) return true;
  } while (Clock::now() < deadline);
  return false;
}

bool UnixChannel::send(std::string_view message, std::span<const int> descriptors, Time deadline) {
  const auto length = static_cast<std::uint32_t>(message.size());
  std::string framed(reinterpret_cast<const char*>(&length), sizeof length);
  framed += message;

  for (std::size_t sent = 0; sent < framed.size();) {
    iovec rest{framed.data() + sent, framed.size() - sent};
    msghdr header{.msg_iov = &rest, .msg_iovlen = 1};
    ControlBuffer control;
    if (sent == 0 && !descriptors.empty()) {
      header.msg_control = control.bytes.data();
      header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
      cmsghdr* rights = CMSG_FIRSTHDR(&header);
      rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
      rights->cmsg_level = SOL_SOCKET;
      rights->cmsg_type = SCM_RIGHTS;
      std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
    }
    const ssize_t bytes = ::sendmsg(fd(), &header, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (bytes >= 0) {
      sent += static_cast<std::size_t>(bytes);
    } else if (errno != EINTR && (errno != EAGAIN || !await(fd(), POLLOUT, deadline))) {
      return false;
    }
  }
  return true;
}

std::optional<std::string> UnixChannel::receive(std::size_t limit) {
  do {
    std::uint32_t length = 0;
    if (unread_.size() < sizeof length) continue;
    std::memcpy(&length, unread_.data(), sizeof length);
    if (length > limit) {
      throw StatusError(HUDDLE_ERROR_SYSTEM,
                        concat("a message of ", length, " bytes is beyond the limit of ", limit));
    }
    if (unread_.size() - sizeof length < length) continue;
    std::string message = unread_.substr(sizeof length, length);
    unread_.erase(0, sizeof length + length);
    discard_before(std::exchange(consumed_, consumed_ + sizeof length + length));
    if (length > kReadBytes) unread_.shrink_to_fit();
    return message;
  } while (read_more());
  return std::nullopt;
}

bool UnixChannel::read_more() {
  std::array<char, kReadBytes> buffer;
  iovec space{buffer.data(), buffer.size()};
  ControlBuffer control;
  msghdr header{.msg_iov = &space,
                .msg_iovlen = 1,
                .msg_control = control.bytes.data(),
                .msg_controllen = control.bytes.size()};
  const StandardStreamGuard guard;
  const ssize_t bytes = ::recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (bytes <= 0) {
    ended_ = bytes == 0 || (errno != EAGAIN && errno != EINTR);
    return false;
  }
  unread_.append(buffer.data(), static_cast<std::size_t>(bytes));

  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      Descriptor received(fd);
      // The kernel ends a read within the message that has descriptors, so the last byte read
      // belongs to that message.
      if (arrivals_.size() < kMaxDescriptors) {
        arrivals_.push_back({consumed_ + unread_.size() - 1, std::move(received)});
      } else {
        discard(std::move(received));
      }
    }
  }
  return true;
}

void UnixChannel::discard(Descriptor unwanted) const {
  if (discard_) discard_(std::move(unwanted));
}

void UnixChannel::discard_before(std::uint64_t position) {
  for (; !arrivals_.empty() && arrivals_.front().position < position; arrivals_.pop_front()) {
    discard(std::move(arrivals_.front().descriptor));
  }
}

Descriptor UnixChannel::take_descriptor() {
  if (arrivals_.empty() || arrivals_.front().position >= consumed_) return {};
  Descriptor next = std::move(arrivals_.front().descriptor);
  arrivals_.pop_front();
  return next;
}

}  // namespace huddle
