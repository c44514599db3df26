#pragma once

#include <sys/un.h>

#include <cstddef>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "shm/clock.h"
#include "shm/descriptor.h"

namespace huddle::shm {

/// Throws if the path is too long for a Unix socket.
sockaddr_un unix_address(const std::string& path);

/// Waits for poll() events on a descriptor. False if the deadline passes first.
bool await(int fd, short events, Time deadline);

/// Length-prefixed messages, and descriptors beside them, over a stream socket. Sending and
/// receiving share no state, so one thread may do each.
class Channel {
 public:
  static constexpr std::size_t kMaxMessageBytes = 16 << 20;

  /// `discard` is given the descriptors that arrive unwanted. Without it they are closed.
  explicit Channel(Descriptor socket, std::function<void(Descriptor)> discard = nullptr)
      : socket_(std::move(socket)), discard_(std::move(discard)) {}

  int fd() const { return socket_.get(); }
  void close() { socket_.reset(); }
  Descriptor release() { return std::move(socket_); }

  /// False if the other end has gone, or has not made room by the deadline. Part of the message
  /// may have been sent, so the channel is then of no more use.
  bool send(std::string_view message, std::span<const int> descriptors, Time deadline);

  /// The next whole message, without waiting. Throws if its length is beyond the limit.
  std::optional<std::string> receive(std::size_t limit = kMaxMessageBytes);
  /// The memory that holds a message which has not all arrived.
  std::size_t buffered() const { return unread_.capacity(); }
  /// Whether `receive` has found the end of the stream.
  bool ended() const { return ended_; }

  /// The next descriptor that came with the messages received so far. Empty if there was none, or
  /// if this process had no room for it.
  Descriptor take_descriptor();

 private:
  bool read_more();

  Descriptor socket_;
  std::function<void(Descriptor)> discard_;
  std::string unread_;
  std::deque<Descriptor> descriptors_;
  bool ended_ = false;
};

}  // namespace huddle::shm
