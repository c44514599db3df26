#include "libclient/stores/tcp_server.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/blocked_signals.h"
#include "libclient/stores/tcp_protocol.h"

namespace huddle::client {
namespace {

using std::chrono::seconds;

constexpr seconds kHandshakeTimeout{10};
constexpr std::size_t kMaxHeldBytes = std::size_t{1} << 30;
/// How many descriptors are left for the program that hosts the store, however many clients come.
constexpr std::size_t kReservedDescriptors = 32;

std::shared_ptr<const std::string> shared_frame(const tcp::Reply& reply) {
  return std::make_shared<const std::string>(tcp::frame(reply));
}

std::string handshake_reply(const tcp::Reply& reply) {
  return concat(tcp::kMagic, tcp::frame(reply));
}

/// The bytes that an entry counts against the limit. It includes the table's overhead, or empty
/// values would cost nothing.
std::size_t cost(const std::string& key, const std::string& frame) {
  return key.size() + frame.size() + 200;
}

}  // namespace

TcpServer::TcpServer(Listeners listeners, std::string url)
    : listeners_(std::move(listeners)),
      url_(std::move(url)),
      epoll_([] { return epoll_create1(EPOLL_CLOEXEC); }),
      stop_([] { return eventfd(0, EFD_CLOEXEC); }),
      empty_reply_(shared_frame(std::nullopt)) {
  const std::string action = "cannot host the store " + url_;
  for (const int code : {epoll_.error(), stop_.error()}) {
    if (code != 0) throw system_error(action, code);
  }
  if (!watch(EPOLL_CTL_ADD, stop_.get(), EPOLLIN)) throw system_error(action);
  for (const auto& listener : listeners_) {
    if (!watch(EPOLL_CTL_ADD, listener.get(), EPOLLIN)) throw system_error(action);
  }
  const BlockedSignals blocked;
  thread_ = std::thread(&TcpServer::serve, this);
}

TcpServer::~TcpServer() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
  // Stop listening before the clients are dropped, so that none reconnects to this server.
  for (const auto& listener : listeners_) ::shutdown(listener.get(), SHUT_RDWR);
}

void TcpServer::set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  put(key, value);
}

std::optional<std::string> TcpServer::wait_get(const std::string& key, Time deadline) {
  tcp::check_sizes(key, "");
  std::unique_lock lock(mutex_);
  while (!values_.contains(key)) {
    if (Clock::now() >= deadline) return std::nullopt;
    changed_.wait_until(lock, deadline);
  }
  const Frame frame = values_.at(key);
  lock.unlock();
  const std::string_view reply = std::string_view(*frame).substr(sizeof(tcp::FrameLength));
  return std::get<1>(decode<tcp::Reply>(reply));
}

void TcpServer::remove(const std::string& key) {
  const std::lock_guard lock(mutex_);
  erase(key);
}

void TcpServer::linger() {
  std::unique_lock lock(mutex_);
  const Time start = Clock::now();
  while (clients_.size() > strangers_) {
    const Time end = std::min(std::max(start, last_request_) + seconds(2), start + seconds(30));
    if (Clock::now() >= end) return;
    changed_.wait_until(lock, end);
  }
}

void TcpServer::serve() {
  pthread_setname_np(pthread_self(), "huddle-store");
  std::array<epoll_event, 256> events{};
  std::unique_lock lock(mutex_);
  for (;;) {
    const Time next = std::min(resume_, deadlines_.empty() ? resume_ : deadlines_.begin()->first);
    lock.unlock();
    const int count = epoll_wait(epoll_.get(), events.data(), static_cast<int>(events.size()),
                                 milliseconds_until(next));
    lock.lock();
    for (int i = 0; i < count; ++i) {
      const int fd = events[static_cast<std::size_t>(i)].data.fd;
      if (fd == stop_.get()) return;
      try {
        if (clients_.contains(fd)) serve_client(fd);
        for (const auto& listener : listeners_) {
          if (fd == listener.get()) accept_from(fd);
        }
      } catch (const std::exception&) {
        // The request was malformed, or there was no memory for it.
        drop(fd);
      }
    }
    expire();
  }
}

void TcpServer::accept_from(int listener) {
  auto socket = std::make_unique<UnsharedDescriptor>(
      [&] { return accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK); });
  if (const int code = socket->error(); code != 0) {
    if (code == EAGAIN || code == ECONNABORTED) return;
    // Descriptors or memory have run out. The connection stays queued and would make this thread
    // spin, so stop accepting for a while.
    for (const auto& each : listeners_) watch(EPOLL_CTL_MOD, each.get(), 0);
    resume_ = Clock::now() + std::chrono::milliseconds(100);
    return;
  }
  const int fd = socket->get();
  // The kernel hands out the lowest free number, so a high one shows that few are left.
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
                      static_cast<std::size_t>(fd) + kReservedDescriptors >= limit.rlim_cur) {
    return refuse(fd, limit.rlim_cur);
  }
  socket->set_option(IPPROTO_TCP, TCP_NODELAY, 1);
  socket->set_option(SOL_SOCKET, SO_KEEPALIVE, 1);
  const Time deadline = Clock::now() + kHandshakeTimeout;
  clients_.emplace(fd, Client{.socket = std::move(socket), .deadline = deadline});
  ++strangers_;
  deadlines_.emplace(deadline, fd);
  if (!watch(EPOLL_CTL_ADD, fd, EPOLLIN)) drop(fd);
}

void TcpServer::refuse(int fd, std::size_t limit) {
  if (strangers_ > 0) {
    // Make room by dropping the connections that have sent no handshake. A real client dials again.
    for (auto next = clients_.begin(); next != clients_.end();) {
      const auto& [its_fd, client] = *next++;
      if (!client.is_greeted) drop(its_fd);
    }
    return;
  }
  const std::string refusal = handshake_reply(StatusError(
      HUDDLE_ERROR_QUOTA,
      concat("its host has ", clients_.size(), " clients, and no more fit in its ", limit,
             " descriptors; raise `ulimit -n` where it runs, which in a join is rank 0")));
  ::send(fd, refusal.data(), refusal.size(), MSG_NOSIGNAL);
}

void TcpServer::serve_client(int fd) {
  Client& client = clients_.at(fd);
  if (client.output) return flush(fd);
  std::array<char, 65536> buffer;
  const ssize_t bytes = ::recv(fd, buffer.data(), buffer.size(), 0);
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (bytes <= 0 || client.awaited) return drop(fd);
  client.input.append(buffer.data(), static_cast<std::size_t>(bytes));
  if (!handle_input(fd, client)) drop(fd);
}

/// Acts on the client's input if it is complete. Returns false if it breaks the protocol.
bool TcpServer::handle_input(int fd, Client& client) {
  const std::string_view input = client.input;
  if (!client.is_greeted) {
    if (input.size() <= tcp::kMagic.size()) return tcp::kMagic.starts_with(input);
    if (input.substr(0, input.size() - 1) != tcp::kMagic) return false;
    tcp::Reply reply = std::nullopt;
    if (input.back() != tcp::kProtocol) {
      reply =
          StatusError(HUDDLE_ERROR_VERSION,
                      concat("its host has libhuddle " HUDDLE_RELEASE " (store protocol ",
                             +tcp::kProtocol, "), but this process has protocol ", +input.back()));
    }
    client.input.clear();
    client.is_greeted = true;
    --strangers_;
    answer(fd, std::make_shared<const std::string>(handshake_reply(reply)));
    return true;
  }

  if (input.size() < sizeof(tcp::FrameLength)) return true;
  const auto length = decode<tcp::FrameLength>(input);
  const std::string_view body = input.substr(sizeof length);
  if (length > tcp::kMaxFrameBytes || body.size() > length) return false;
  if (body.size() < length) return true;
  const auto request = decode<tcp::Request>(body);
  std::string().swap(client.input);
  tcp::check_sizes(request.key, request.value);
  last_request_ = Clock::now();

  switch (request.verb) {
    case tcp::Verb::kSet:
      try {
        put(request.key, request.value);
        answer(fd, empty_reply_);
      } catch (const StatusError& error) {
        answer(fd, shared_frame(error));
      }
      return true;
    case tcp::Verb::kRemove:
      erase(request.key);
      answer(fd, empty_reply_);
      return true;
    case tcp::Verb::kWaitGet:
      if (const auto found = values_.find(request.key); found != values_.end()) {
        answer(fd, found->second);
      } else {
        client.awaited = request.key;
        client.deadline = deadline_after(last_request_, request.timeout_ms);
        waiters_.emplace(request.key, fd);
        deadlines_.emplace(client.deadline, fd);
      }
      return true;
  }
  return false;
}

void TcpServer::answer(int fd, Frame frame) {
  Client& client = clients_.at(fd);
  stop_waiting(fd, client);
  client.output = std::move(frame);
  client.sent = 0;
  flush(fd);
}

void TcpServer::flush(int fd) {
  Client& client = clients_.at(fd);
  const std::string_view rest = std::string_view(*client.output).substr(client.sent);
  const ssize_t sent = ::send(fd, rest.data(), rest.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN && errno != EINTR) return drop(fd);
  if (sent > 0) client.sent += static_cast<std::size_t>(sent);
  if (client.sent == client.output->size()) client.output.reset();
  watch(EPOLL_CTL_MOD, fd, client.output ? EPOLLOUT : EPOLLIN);
}

void TcpServer::stop_waiting(int fd, Client& client) {
  deadlines_.erase({client.deadline, fd});
  if (client.awaited) waiters_.erase({std::move(*client.awaited), fd});
  client.awaited.reset();
}

void TcpServer::drop(int fd) {
  const auto found = clients_.find(fd);
  if (found == clients_.end()) return;
  stop_waiting(fd, found->second);
  if (!found->second.is_greeted) --strangers_;
  // Closing does not remove it from epoll while a child that is being spawned still has a copy.
  watch(EPOLL_CTL_DEL, fd, 0);
  clients_.erase(found);
  changed_.notify_all();
}

void TcpServer::expire() {
  const Time now = Clock::now();
  while (!deadlines_.empty() && deadlines_.begin()->first <= now) {
    const int fd = deadlines_.begin()->second;
    if (clients_.at(fd).is_greeted) {
      answer(fd, empty_reply_);
    } else {
      drop(fd);
    }
  }
  if (resume_ <= now) {
    for (const auto& listener : listeners_) watch(EPOLL_CTL_MOD, listener.get(), EPOLLIN);
    resume_ = kNever;
  }
}

void TcpServer::put(const std::string& key, const std::string& value) {
  tcp::check_sizes(key, value);
  const Frame frame = shared_frame(std::optional(value));
  const auto old = values_.find(key);
  const std::size_t held =
      held_bytes_ + cost(key, *frame) - (old == values_.end() ? 0 : cost(key, *old->second));
  if (held > kMaxHeldBytes) {
    throw StatusError(HUDDLE_ERROR_QUOTA, concat("the store would hold ", held,
                                                 " bytes, but its limit is ", kMaxHeldBytes));
  }
  values_[key] = frame;
  held_bytes_ = held;
  changed_.notify_all();
  for (auto next = waiters_.lower_bound({key, 0}); next != waiters_.end() && next->first == key;) {
    answer((next++)->second, frame);
  }
}

void TcpServer::erase(const std::string& key) {
  if (const auto entry = values_.extract(key)) held_bytes_ -= cost(key, *entry.mapped());
}

bool TcpServer::watch(int operation, int fd, std::uint32_t events) const {
  epoll_event event{.events = events, .data = {.fd = fd}};
  return epoll_ctl(epoll_.get(), operation, fd, &event) == 0;
}

}  // namespace huddle::client
