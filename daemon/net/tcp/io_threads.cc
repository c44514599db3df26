#include "daemon/net/tcp/io_threads.h"

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "daemon/runtime/cpus.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kMaxThreads = 16;
constexpr auto kReviewInterval = 10ms;
/// A thread is added when those that there are spend this share of their time on sockets, and one
/// is ended when the others would stay below that.
constexpr double kOverloaded = 0.6;
constexpr double kUnderloaded = 0.25;
/// Calls come in bursts, so threads start quickly and end slowly.
constexpr unsigned kVotesToGrow = 3;
constexpr unsigned kVotesToShrink = 1s / kReviewInterval;
/// Below this share of a whole second, the sockets carry no more than heartbeats.
constexpr double kIdle = 0.005;

}  // namespace

IoThreads::IoThreads(EventLoop& loop, std::optional<unsigned> fixed, Events events)
    : loop_(loop),
      fixed_(fixed),
      most_(fixed.value_or(std::min(usable_cpus() - 1, kMaxThreads))),
      events_(std::move(events)),
      own_queue_(events_.wake_loop),
      shared_queue_([this] { wake_a_thread(); }),
      epoll_(epoll_create1(EPOLL_CLOEXEC), "cannot watch sockets"),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"),
      next_review_(loop, [this] { review_load(); }) {
  epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.fd = doorbell_.get()}};
  epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, doorbell_.get(), &event);
  set_count(0);
}

IoThreads::~IoThreads() {
  stop();
  own_queue_.clear();
  shared_queue_.clear();
}

void IoThreads::stop() {
  most_ = 0;
  set_count(0);
}

std::shared_ptr<SocketConnection> IoThreads::add(const std::shared_ptr<Link>& link,
                                                 const Slot& slot,
                                                 std::unique_ptr<TcpStream> stream) {
  const int fd = stream->fd();
  auto connection = std::make_shared<SocketConnection>(
      link, slot, std::move(stream), slot.ordinal == 0 ? own_queue_ : shared_queue_,
      events_.wake_loop);
  // It must be attached before any thread reads it.
  link->attach(*connection);
  try {
    if (slot.ordinal == 0) {
      const auto on_events = [this, own = connection.get()](std::uint32_t events) {
        timed([&] {
          own->read_now(events);
          return true;
        });
      };
      own_watches_.try_emplace(connection.get(), loop_, fd, SocketConnection::kEpollEvents,
                               on_events);
    } else {
      const std::lock_guard lock(mutex_);
      epoll_event event{.events = SocketConnection::kEpollEvents, .data = {.fd = fd}};
      if (epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
        throw system_error("cannot watch a descriptor");
      }
      shared_[fd] = connection;
    }
  } catch (const StatusError&) {
    link->detach(*connection);
    throw;
  }
  return connection;
}

void IoThreads::remove(SocketConnection& connection) {
  connection.link().detach(connection);
  connection.close();
  if (own_watches_.erase(&connection) != 0) return;
  const std::lock_guard lock(mutex_);
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection.stream().fd(), nullptr);
  shared_.erase(connection.stream().fd());
}

bool IoThreads::timed(const auto& turn) {
  if (!is_timing_.load(std::memory_order_relaxed)) return turn();
  const Time start = Clock::now();
  const bool worked = turn();
  if (worked) busy_.fetch_add((Clock::now() - start).count(), std::memory_order_relaxed);
  return worked;
}

bool IoThreads::run() {
  bool worked = false;
  for (RunQueue* queue : {&own_queue_, &shared_queue_}) {
    queue->resume_parked();
    if (queue == &shared_queue_ && !threads_.empty()) break;
    for (std::size_t turns = queue->size(); turns != 0; --turns) {
      worked |= timed([&] { return queue->run_one(); });
    }
  }
  return worked;
}

void IoThreads::poll(int timeout_ms) {
  std::array<epoll_event, 16> events;
  const int ready = epoll_wait(epoll_.get(), events.data(), events.size(), timeout_ms);
  if (timeout_ms != 0) --sleepers_;
  for (int i = 0; i < ready; ++i) {
    const epoll_event event = events[static_cast<std::size_t>(i)];
    std::unique_lock lock(mutex_);
    const auto found = shared_.find(int{event.data.fd});
    if (found == shared_.end()) continue;
    const std::shared_ptr<SocketConnection> connection = found->second;
    lock.unlock();
    connection->post(event.events, /*wakes=*/shared_queue_.size() != 0);
  }
}

void IoThreads::wake_a_thread() {
  if (sleepers_.load() != 0) eventfd_write(doorbell_.get(), 1);
}

void IoThreads::work() {
  pthread_setname_np(pthread_self(), "huddled-io");
  while (!is_stopping_.load()) {
    if (timed([this] { return shared_queue_.run_one(); })) {
      poll(0);
      continue;
    }
    // Whoever queues a connection after this count has risen rings the doorbell.
    ++sleepers_;
    if (shared_queue_.size() == 0 && !is_stopping_.load()) {
      poll(-1);
    } else {
      --sleepers_;
    }
  }
  wake_a_thread();
}

void IoThreads::note_bulk() {
  if (most_ == 0 || next_review_.when() != kNever) return;
  busy_ = 0;
  is_timing_ = true;
  last_review_ = Clock::now();
  next_review_.set_after(kReviewInterval);
  if (fixed_) set_count(most_);
}

void IoThreads::review_load() {
  const Time now = Clock::now();
  const double load = static_cast<double>(busy_.exchange(0)) /
                      static_cast<double>((now - std::exchange(last_review_, now)).count());
  const bool wants_more =
      count() < most_ && load > kOverloaded * std::max(count(), 1U) && has_idle_cpu();
  const bool may_shrink = fixed_ || count() == 0 || load < kUnderloaded * count();
  votes_for_more_ = wants_more ? votes_for_more_ + 1 : 0;
  votes_for_fewer_ = may_shrink ? votes_for_fewer_ + 1 : 0;
  load_in_votes_ = load + (votes_for_fewer_ > 1 ? load_in_votes_ : 0);
  if (votes_for_more_ == kVotesToGrow) {
    votes_for_more_ = 0;
    set_count(std::min(std::max(2 * count(), 1U), most_));
  } else if (votes_for_fewer_ == kVotesToShrink) {
    votes_for_fewer_ = 0;
    is_timing_ = load_in_votes_ >= kIdle * kVotesToShrink;
    set_count(!is_timing_ ? 0 : fixed_ ? count() : count() / 2);
    if (!is_timing_) return;
  }
  next_review_.set_after(kReviewInterval);
}

void IoThreads::set_count(unsigned count) {
  const std::size_t before = threads_.size();
  // Threads have no state of their own, so the simplest way to end some is to end all.
  if (count < before) {
    is_stopping_ = true;
    wake_a_thread();
    for (std::thread& thread : std::exchange(threads_, {})) thread.join();
    is_stopping_ = false;
  }
  try {
    while (threads_.size() < count) threads_.emplace_back(&IoThreads::work, this);
  } catch (const std::system_error&) {
    most_ = this->count();
  }
  if (!threads_.empty()) {
    epoll_watch_.reset();
  } else if (!epoll_watch_) {
    epoll_watch_.emplace(loop_, epoll_.get(), EPOLLIN, [this](std::uint32_t) { poll(0); });
  }
  if (threads_.size() != before) events_.on_count_changed();
}

}  // namespace huddle::daemon
