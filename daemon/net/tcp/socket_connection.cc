#include "daemon/net/tcp/socket_connection.h"

#include <sys/epoll.h>

namespace huddle::daemon {

bool RunQueue::run_one() {
  if (size_.load() == 0) return false;
  std::unique_lock lock(mutex_);
  if (ready_.empty()) return false;
  const std::shared_ptr<SocketConnection> next = std::move(ready_.front());
  ready_.pop_front();
  --size_;
  lock.unlock();
  next->take_turn();
  return true;
}

void RunQueue::push(std::shared_ptr<SocketConnection> connection, bool wakes) {
  {
    const std::lock_guard lock(mutex_);
    ready_.push_back(std::move(connection));
    ++size_;
  }
  if (wakes) wake_();
}

void RunQueue::park(std::shared_ptr<SocketConnection> connection) {
  const std::lock_guard lock(mutex_);
  parked_.push_back(std::move(connection));
  has_parked_ = true;
}

void RunQueue::resume_parked() {
  if (!has_parked_.load()) return;
  std::unique_lock lock(mutex_);
  const auto parked = std::exchange(parked_, {});
  has_parked_ = false;
  lock.unlock();
  for (const auto& connection : parked) connection->post(SocketConnection::kResume);
}

void RunQueue::clear() {
  const std::lock_guard lock(mutex_);
  ready_.clear();
  parked_.clear();
  size_ = 0;
}

const std::uint32_t SocketConnection::kEpollEvents = EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET;

SocketConnection::SocketConnection(std::shared_ptr<Link> link, const Slot& slot,
                                   std::unique_ptr<TcpStream> stream, RunQueue& queue,
                                   const std::function<void()>& on_park)
    : StreamConnection(std::move(link), slot),
      stream_(std::move(stream)),
      queue_(queue),
      on_park_(on_park) {}

void SocketConnection::post(std::uint32_t events, bool wakes) {
  if ((events_.fetch_or(events | kPosted | kQueued) & kQueued) == 0) {
    queue_.push(shared_from_this(), wakes);
  }
}

void SocketConnection::note(std::uint32_t events) {
  is_hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  is_readable_ |= (events & EPOLLIN) != 0 || is_hung_up_;
  is_blocked_ &= (events & EPOLLOUT) == 0;
  is_parked_ &= (events & kResume) == 0;
  is_finishing_ |= (events & kFinish) != 0;
  has_ended_ |= (events & kClose) != 0;
}

void SocketConnection::take_turn() {
  note(events_.exchange(kQueued));
  bool has_more = write_some();
  has_more |= read_some();
  std::uint32_t unchanged = kQueued;
  if (has_more || !events_.compare_exchange_strong(unchanged, 0)) {
    queue_.push(shared_from_this(), /*wakes=*/false);
  }
}

void SocketConnection::read_now(std::uint32_t events) {
  const bool was_blocked = is_blocked_;
  note(events);
  if (read_some() || was_blocked != is_blocked_) post(0, /*wakes=*/false);
}

bool SocketConnection::write_some() {
  if (has_ended_ || is_blocked_ || has_finished_) return false;
  try {
    const FrameWriter::Outcome outcome = write(*stream_);
    is_blocked_ = outcome == FrameWriter::Outcome::kBlocked || !stream_->flush();
    if (is_blocked_ || outcome != FrameWriter::Outcome::kIdle) return !is_blocked_;
    has_finished_ = is_finishing_;
    if (has_finished_) stream_->finish_writing();
  } catch (const StatusError& error) {
    // What the other end sent before it closed may still be unread, and be needed.
    has_finished_ = is_hung_up_ = is_readable_ = true;
    write_fault_ = error;
    return true;
  }
  return false;
}

bool SocketConnection::read_some() {
  if (has_ended_ || !is_readable_ || is_parked_) return false;
  try {
    switch (read(*stream_)) {
      case FrameReader::Outcome::kEnded:
        fail(StatusError(HUDDLE_ERROR_DAEMON_LOST, kClosedByPeer));
        return false;
      case FrameReader::Outcome::kAwaitsEngines:
        is_parked_ = true;
        queue_.park(shared_from_this());
        on_park_();
        break;
      case FrameReader::Outcome::kDrained:
        // No event follows the one that announced the end of the stream.
        is_readable_ = std::exchange(is_hung_up_, false);
        if (write_fault_ && !is_readable_) fail(*write_fault_);
        break;
      case FrameReader::Outcome::kHasMore:
        break;
    }
  } catch (const StatusError& error) {
    fail(error);
    return false;
  } catch (const std::bad_alloc&) {
    fail(StatusError(HUDDLE_ERROR_QUOTA, "the daemon is out of memory"));
    return false;
  }
  return (is_readable_ && !is_parked_) || (owes_ack() && !is_blocked_ && !has_finished_);
}

void SocketConnection::fail(const StatusError& reason) {
  fault_ = write_fault_.value_or(reason);
  has_ended_ = true;
  has_failed_ = true;
  link().report_connections();
}

}  // namespace huddle::daemon
