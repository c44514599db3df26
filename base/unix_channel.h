#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/descriptor.h"

namespace huddle {

/// The address of a Unix socket. A path that starts with @ is a name in Linux's abstract namespace,
/// which belongs to the network namespace, has no permissions, and leaves no file behind.
class UnixAddress {
 public:
  /// Throws if the path is empty or too long.
  explicit UnixAddress(const std::string& path);

  static bool is_abstract(std::string_view path) { return path.starts_with('@'); }
  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }
  socklen_t size() const { return size_; }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  socklen_t size_;
};

/// Waits for poll() events on a descriptor. Returns false if the deadline passes first.
bool await(int fd, short events, Time deadline);

/// Length-prefixed messages over a stream socket, each with the descriptors that were sent with it.
/// Sending and receiving share no state, so one thread may do each.
class UnixChannel {
 public:
  static constexpr std::size_t kMaxMessageBytes = 16 << 20;

  /// `discard` is given the descriptors that arrive unwanted. Without it they are closed.
  explicit UnixChannel(Descriptor socket, std::function<void(Descriptor)> discard = nullptr)
      : socket_(std::move(socket)), discard_(std::move(discard)) {}

  int fd() const { return socket_.get(); }
  void close() { socket_.reset(); }
  Descriptor release() { return std::move(socket_); }

  /// Returns false if the other end has gone, or has not made room by the deadline. Part of the
  /// message may have been sent, so the channel is then of no more use.
  bool send(std::string_view message, std::span<const int> descriptors, Time deadline);

  /// The next whole message, without waiting. Throws if its length is beyond the limit.
  std::optional<std::string> receive(std::size_t limit = kMaxMessageBytes);
  /// The memory that holds a message which has not all arrived.
  std::size_t buffered() const { return unread_.capacity(); }
  /// Whether `receive` has found the end of the stream.
  bool ended() const { return ended_; }

  /// The next descriptor of the message that `receive` gave last. It is empty if the message has no
  /// more, or if this process has run out of descriptors. Those that are not taken are discarded
  /// with the next message.
  Descriptor take_descriptor();
  /// Discards all descriptors, also those of messages that have not been received yet.
  void discard_descriptors() { discard_before(UINT64_MAX); }

 private:
  struct Arrival {
    /// The position in the stream of one byte of the message that the descriptor came with.
    std::uint64_t position = 0;
    Descriptor descriptor;
  };

  bool read_more();
  void discard(Descriptor unwanted) const;
  void discard_before(std::uint64_t position);

  Descriptor socket_;
  std::function<void(Descriptor)> discard_;
  std::string unread_;
  /// Where in the stream `unread_` starts, which is where the last message ended.
  std::uint64_t consumed_ = 0;
  std::deque<Arrival> arrivals_;
  bool ended_ = false;
};

}  // namespace huddle
