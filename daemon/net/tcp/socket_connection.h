#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "daemon/net/link/stream_connection.h"
#include "daemon/net/tcp/tcp.h"

namespace huddle::daemon {

class SocketConnection;

/// The connections that have something to do, and wait for a thread. Any thread may use it.
class RunQueue {
 public:
  /// `wake` is to make some thread call `run_one`.
  explicit RunQueue(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// Gives the next connection its turn. Returns false if there was none.
  bool run_one();
  std::size_t size() const { return size_.load(); }
  bool has_parked() const { return has_parked_.load(); }
  bool has_work() const { return size() != 0 || has_parked(); }
  /// Lets the connections go on that have been waiting for the engines to run.
  void resume_parked();
  void clear();

 private:
  friend class SocketConnection;

  void push(std::shared_ptr<SocketConnection> connection, bool wakes);
  void park(std::shared_ptr<SocketConnection> connection);

  const std::function<void()> wake_;
  std::mutex mutex_;
  std::deque<std::shared_ptr<SocketConnection>> ready_;
  std::atomic<std::size_t> size_ = 0;
  std::vector<std::shared_ptr<SocketConnection>> parked_;
  std::atomic<bool> has_parked_ = false;
};

/// A link's connection over a socket. The thread that takes it from its RunQueue owns it for one
/// turn, and does its system calls, its TLS and the continuations of its receives.
class SocketConnection final : public StreamConnection,
                               public std::enable_shared_from_this<SocketConnection> {
 public:
  /// What to ask epoll for.
  static const std::uint32_t kEpollEvents;

  /// `on_park` is called when the connection has begun to wait for RunQueue::resume_parked.
  SocketConnection(std::shared_ptr<Link> link, const Slot& slot, std::unique_ptr<TcpStream> stream,
                   RunQueue& queue, const std::function<void()>& on_park);

  /// Only its options may be used, since another thread may be reading or writing.
  TcpStream& stream() const { return *stream_; }
  /// Queues a turn for these epoll events. `wakes` is false if the caller is about to run the
  /// queue.
  void post(std::uint32_t events, bool wakes = true);
  /// Reads at once, and leaves writing to a later turn, so that an acknowledgement can ride on the
  /// engines' answer. Only the sole thread that runs the queue may call this.
  void read_now(std::uint32_t events);
  /// Half-closes the connection once it has written what it has.
  void finish_writing() { post(kFinish); }
  /// Makes all later turns do nothing.
  void close() { post(kClose); }
  /// Why the connection has ended, if it has. The link has then been told to report it.
  const StatusError* fault() const { return has_failed_.load() ? &*fault_ : nullptr; }

 private:
  friend class RunQueue;

  // These take bits that epoll does not report.
  static constexpr std::uint32_t kQueued = 1U << 31;
  static constexpr std::uint32_t kResume = 1U << 30;
  static constexpr std::uint32_t kFinish = 1U << 29;
  static constexpr std::uint32_t kClose = 1U << 28;
  /// The turn that is running may have missed what this was posted for, so another follows.
  static constexpr std::uint32_t kPosted = 1U << 27;

  void wake() override { post(0); }
  void take_turn();
  void note(std::uint32_t events);
  /// Each returns whether there is more to do at once.
  bool write_some();
  bool read_some();
  void fail(const StatusError& reason);

  const std::unique_ptr<TcpStream> stream_;
  RunQueue& queue_;
  const std::function<void()>& on_park_;
  /// What has happened since the last turn began. kQueued stays set until a turn ends with nothing
  /// left to do, and so keeps a second thread away.
  std::atomic<std::uint32_t> events_ = 0;
  std::atomic<bool> has_failed_ = false;
  std::optional<StatusError> fault_;

  bool is_readable_ = true;
  bool is_hung_up_ = false;
  bool is_parked_ = false;
  bool is_blocked_ = false;
  bool is_finishing_ = false;
  bool has_finished_ = false;
  bool has_ended_ = false;
  std::optional<StatusError> write_fault_;
};

}  // namespace huddle::daemon
