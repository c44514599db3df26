#include "libclient/connection/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/codec.h"

namespace huddle::client {

/// For what a daemon does at once.
constexpr std::chrono::seconds kPatience{10};

std::shared_ptr<Connection> Connection::open(const std::string& path, Time deadline) {
  const sockaddr_un address = unix_address(path);
  auto connection = std::make_shared<Connection>(path);
  Backoff backoff;
  while (::connect(connection->channel_.fd(), reinterpret_cast<const sockaddr*>(&address),
                   sizeof address) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) return nullptr;
    // EAGAIN: the daemon's backlog is full.
    if (const int code = errno; code != EAGAIN || !backoff.pause(deadline)) {
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                        system_error("cannot connect to " + connection->describe(), code).message);
    }
  }
  return connection;
}

std::shared_ptr<Connection> Connection::open_another(const std::function<void()>& check) const {
  auto another = open(path_, Clock::now() + kPatience);
  if (another) {
    another->send(shm::Hello{});
    another->welcome_ = another->expect<shm::Welcome>(check);
  }
  if (!another || another->node().id != node().id) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " has gone");
  }
  return another;
}

Connection::Connection(std::string path) : path_(std::move(path)) {
  const std::lock_guard lock(fork_mutex());
  const StandardStreamGuard guard;
  channel_ = UnixChannel(Descriptor(
      ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot open a socket"));
  watch_forks();
}

Connection::~Connection() {
  try {
    leave();
  } catch (const std::bad_alloc&) {
    // The daemon then says that the rank has closed its connection.
  }
  const std::lock_guard lock(fork_mutex());
  stop_watching_forks();
  in_child();
}

void Connection::in_child() {
  channel_.close();
  doorbell_.reset();
}

void Connection::at_exit() {
  const std::unique_lock lock(send_mutex_, std::try_to_lock);
  if (lock) channel_.send(encode(shm::Request(shm::Leave{.by_exiting = true})), {}, Time());
}

uid_t Connection::daemon_uid() const {
  ucred daemon{};
  socklen_t size = sizeof daemon;
  if (getsockopt(channel_.fd(), SOL_SOCKET, SO_PEERCRED, &daemon, &size) != 0) {
    throw system_error("cannot identify " + describe());
  }
  return daemon.uid;
}

void Connection::introduce(const shm::Request& request, Time deadline) {
  send(request);
  welcome_ = expect<shm::Welcome>(deadline);
}

void Connection::send(const shm::Request& request) {
  const std::lock_guard lock(send_mutex_);
  send_locked(request);
}

void Connection::leave(std::optional<StatusError> cause) {
  // A forked child has no socket, and must not take its parent's lock. A daemon that has not been
  // greeted may not be trusted.
  if (channel_.fd() < 0 || node().id == Token()) return;
  constexpr std::size_t kLongestCause = 2048;
  if (cause) cause->message.resize(std::min(cause->message.size(), kLongestCause));
  const std::lock_guard lock(send_mutex_);
  if (!std::exchange(has_left_, true)) send_locked(shm::Leave{.cause = std::move(cause)});
}

void Connection::send_locked(const shm::Request& request, std::span<const int> descriptors) {
  if (!channel_.send(encode(request), descriptors, Clock::now() + kPatience)) {
    // The daemon then fails the group, if it is there to see it.
    ::shutdown(channel_.fd(), SHUT_WR);
  }
}

bool Connection::read_for(const auto& queue) {
  while (queue.empty()) {
    const auto message = channel_.receive();
    if (!message) return false;
    auto reply = decode<shm::Reply>(*message);
    if (const auto* answer = std::get_if<shm::ExportAnswer>(&reply)) {
      export_answers_.push_back(*answer);
    } else {
      Received& received = replies_.emplace_back(Received{std::move(reply)});
      while (Descriptor next = channel_.take_descriptor()) {
        received.descriptors.push_back(std::move(next));
      }
    }
  }
  return true;
}

std::optional<shm::ExportAnswer> Connection::take_export_answer() {
  const std::lock_guard lock(receive_mutex_);
  if (!read_for(export_answers_)) return std::nullopt;
  shm::ExportAnswer answer = std::move(export_answers_.front());
  export_answers_.erase(export_answers_.begin());
  return answer;
}

std::optional<shm::Reply> Connection::try_receive(Time deadline) {
  for (;;) {
    std::unique_lock lock(receive_mutex_);
    if (read_for(replies_)) {
      shm::Reply reply = std::move(replies_.front().reply);
      descriptors_ = std::move(replies_.front().descriptors);
      replies_.erase(replies_.begin());
      if (const auto* refusal = std::get_if<StatusError>(&reply)) throw StatusError(*refusal);
      return reply;
    }
    if (channel_.ended()) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " stopped");
    lock.unlock();
    if (!await(channel_.fd(), POLLIN, deadline)) return std::nullopt;
  }
}

shm::Reply Connection::receive(Time deadline) {
  if (auto reply = try_receive(deadline)) return std::move(*reply);
  throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " does not answer");
}

shm::Reply Connection::receive(const std::function<void()>& check) {
  for (;; check()) {
    if (auto reply = try_receive(Clock::now() + std::chrono::milliseconds(100))) {
      return std::move(*reply);
    }
  }
}

Descriptor Connection::take_control_segment() {
  const std::lock_guard lock(fork_mutex());
  Descriptor control_segment = take_descriptor();
  doorbell_ = take_descriptor();
  return control_segment;
}

Descriptor Connection::take_descriptor() {
  const std::lock_guard lock(receive_mutex_);
  if (descriptors_.empty()) {
    throw system_error("cannot receive shared memory from the daemon", EMFILE);
  }
  Descriptor next = std::move(descriptors_.front());
  descriptors_.erase(descriptors_.begin());
  return next;
}

bool Connection::share(std::uint64_t segment, int fd) {
  const std::lock_guard lock(send_mutex_);
  if (!shared_.insert(segment).second) return false;
  send_locked(shm::AddSegment{segment}, {&fd, 1});
  return true;
}

void Connection::offer_again(std::uint64_t segment) {
  const std::lock_guard lock(send_mutex_);
  shared_.erase(segment);
}

void Connection::drop(std::uint64_t segment) {
  const std::lock_guard lock(send_mutex_);
  shared_.erase(segment);
  send_locked(shm::DropSegment{segment});
}

bool Connection::closed() const { return await(channel_.fd(), POLLRDHUP, Time()); }

std::string Connection::describe() const { return "the daemon at " + path_; }

}  // namespace huddle::client
