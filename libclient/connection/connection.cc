#include "libclient/connection/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <csignal>
#include <filesystem>

namespace huddle::client {

namespace {

/// The timeout for requests that a healthy daemon handles at once.
constexpr std::chrono::seconds kDaemonTimeout{10};
constexpr std::chrono::seconds kHurryAfterAbort{10};
constexpr std::chrono::milliseconds kDeliveryTimeInAHurry{200};

std::atomic<Time> last_abort = Time::min();
/// When the first wait for a delivery began after that abort.
std::atomic<Time> hurried_since = kNever;

/// This process's open connections, guarded by fork_mutex(). It is never destroyed, since a thread
/// may still be using Huddle while the process exits.
std::unordered_set<const Connection*>& all_connections() {
  static auto& all = *new std::unordered_set<const Connection*>;
  return all;
}

/// A relative path stays as it is if the absolute one would be too long for a socket.
std::string absolute_socket_path(const std::string& path) {
  if (UnixAddress::is_abstract(path)) return path;
  std::error_code failure;
  const std::string absolute = std::filesystem::absolute(path, failure);
  return !failure && absolute.size() < sizeof(sockaddr_un::sun_path) ? absolute : path;
}

}  // namespace

std::optional<std::string> Connection::find_path_in_use(std::string_view prefix) {
  const std::lock_guard lock(fork_mutex());
  for (const Connection* connection : all_connections()) {
    // A forked child has closed the sockets that it inherited.
    if (connection->socket_.fd() >= 0 && connection->path().starts_with(prefix))
      return connection->path();
  }
  return std::nullopt;
}

void Connection::note_abort() {
  last_abort = Clock::now();
  hurried_since = kNever;
}

std::shared_ptr<Connection> Connection::open(const std::string& path, Time deadline) {
  auto connection = std::make_shared<Connection>(path);
  return connection->socket_.connect(deadline) ? connection : nullptr;
}

std::shared_ptr<Connection> Connection::open_another(const std::function<void()>& check) const {
  auto another = open(absolute_path(), Clock::now() + kDaemonTimeout);
  if (another) {
    another->send(shm::Hello{});
    another->welcome_ = another->expect<shm::Welcome>(check);
  }
  if (!another || another->node().id != node().id) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " has gone");
  }
  return another;
}

Connection::Connection(const std::string& path)
    : socket_(path), absolute_path_(absolute_socket_path(path)) {
  const std::lock_guard lock(fork_mutex());
  socket_.open();
  all_connections().insert(this);
  watch_forks();
}

Connection::~Connection() {
  try {
    leave();
  } catch (const std::bad_alloc&) {
    // Without the Leave message, the daemon reports that the rank closed its connection.
  }
  const std::lock_guard lock(fork_mutex());
  stop_watching_forks();
  all_connections().erase(this);
  in_child();
}

void Connection::in_child() {
  socket_.channel().close();
  doorbell_.reset();
}

void Connection::at_exit() {
  const std::unique_lock lock(send_mutex_, std::try_to_lock);
  const Duration limit = delivery_limit_;
  if (lock && socket_.send(shm::Leave{.by_exiting = true, .awaits_delivery = limit != Duration()},
                           Time())) {
    await_delivery(limit);
  }
}

void Connection::await_delivery(Duration limit) const {
  if (limit == Duration()) return;
  const Time now = Clock::now();
  Time deadline = now + limit;
  if (now < last_abort.load() + kHurryAfterAbort) {
    hurried_since = std::min(hurried_since.load(), now);
    deadline = hurried_since.load() + kDeliveryTimeInAHurry;
  }
  // The wait ends at a signal that asks the process to end, even if the program handles it.
  sigset_t blocked;
  sigfillset(&blocked);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP}) sigdelset(&blocked, signal);
  sigset_t own;
  pthread_sigmask(SIG_BLOCK, nullptr, &own);
  sigorset(&blocked, &blocked, &own);
  const auto left = std::max(deadline - now, Duration()).count();
  const timespec timeout{left / 1'000'000'000, left % 1'000'000'000};
  pollfd hang_up{.fd = socket_.fd(), .events = POLLRDHUP};
  ppoll(&hang_up, 1, &timeout, &blocked);
}

void Connection::request_welcome(const shm::Request& request, Time deadline) {
  send(request);
  welcome_ = expect<shm::Welcome>(deadline);
}

void Connection::send(const shm::Request& request) {
  const std::lock_guard lock(send_mutex_);
  send_locked(request);
}

void Connection::leave(std::optional<StatusError> cause) {
  // A forked child has no socket, and must not take its parent's lock. A daemon that was never sent
  // a Hello may be an untrusted one, so it is told nothing.
  if (socket_.fd() < 0 || node().id == Token()) return;
  constexpr std::size_t kMaxCauseBytes = 2048;
  if (cause) cause->message.resize(std::min(cause->message.size(), kMaxCauseBytes));
  const Duration limit = cause ? Duration() : delivery_limit_.load();
  std::unique_lock lock(send_mutex_);
  if (std::exchange(has_left_, true)) return;
  send_locked(shm::Leave{.cause = std::move(cause), .awaits_delivery = limit != Duration()});
  lock.unlock();
  await_delivery(limit);
}

void Connection::send_locked(const shm::Request& request, std::span<const int> descriptors) {
  if (!socket_.send(request, Clock::now() + kDaemonTimeout, descriptors)) {
    // If the daemon is still running, it sees the shutdown and fails the group.
    ::shutdown(socket_.fd(), SHUT_WR);
  }
}

bool Connection::read_for(const auto& queue) {
  while (queue.empty()) {
    auto reply = socket_.receive();
    if (!reply) return false;
    if (std::holds_alternative<shm::ExportAnswer>(*reply) ||
        std::holds_alternative<shm::StartHelper>(*reply) ||
        std::holds_alternative<shm::RollCall>(*reply)) {
      gpu_messages_.push_back(std::move(*reply));
    } else if (std::holds_alternative<shm::StillJoining>(*reply)) {
      is_still_joining_ = true;
    } else if (const auto* warning = std::get_if<shm::Warning>(&*reply)) {
      warnings_.push_back(*warning);
    } else {
      Received& received = replies_.emplace_back(Received{std::move(*reply)});
      while (Descriptor next = socket_.channel().take_descriptor()) {
        received.descriptors.push_back(std::move(next));
      }
    }
  }
  return true;
}

template <class Message>
std::optional<Message> Connection::take_from(std::vector<Message>& queue) {
  const std::lock_guard lock(receive_mutex_);
  if (!read_for(queue)) return std::nullopt;
  Message message = std::move(queue.front());
  queue.erase(queue.begin());
  return message;
}

std::optional<shm::Reply> Connection::take_gpu_message() { return take_from(gpu_messages_); }

std::optional<shm::Warning> Connection::take_warning() { return take_from(warnings_); }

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
    if (socket_.channel().ended())
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " stopped");
    lock.unlock();
    if (!await(socket_.fd(), POLLIN, deadline)) return std::nullopt;
  }
}

shm::Reply Connection::receive(Time deadline) {
  if (auto reply = try_receive(deadline)) return std::move(*reply);
  throw StatusError(HUDDLE_ERROR_DAEMON_LOST, describe() + " does not answer");
}

shm::Reply Connection::receive(const std::function<void()>& check) {
  for (;; check()) {
    if (auto reply = try_receive(Clock::now() + kCheckInterval)) {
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

void Connection::mark_unshared(std::uint64_t segment) {
  const std::lock_guard lock(send_mutex_);
  shared_.erase(segment);
}

void Connection::drop(std::uint64_t segment) {
  const std::lock_guard lock(send_mutex_);
  shared_.erase(segment);
  send_locked(shm::DropSegment{segment});
}

bool Connection::closed() const { return await(socket_.fd(), POLLRDHUP, Time()); }

}  // namespace huddle::client
