#pragma once

#include <optional>
#include <thread>
#include <unordered_map>

#include "daemon/net/tcp/socket_connection.h"
#include "daemon/runtime/event_loop.h"

namespace huddle::daemon {

/// Runs the links' sockets. The event loop keeps the first connection of each path, so that a small
/// call is never handed from thread to thread. The I/O threads share the others, and the loop
/// stands in for them while there are none. Threads start when the sockets keep those that serve
/// them busy and a CPU is idle, and end when they are no longer needed.
class IoThreads {
 public:
  struct Events {
    /// Any thread may call this, to make the loop call `run`.
    std::function<void()> wake_loop;
    std::function<void()> on_count_changed;
  };

  /// With `fixed`, that many threads run whenever there is bulk traffic, whatever the load.
  IoThreads(EventLoop& loop, std::optional<unsigned> fixed, Events events);
  ~IoThreads();

  /// Starts to serve a socket, and attaches it to the link.
  std::shared_ptr<SocketConnection> add(const std::shared_ptr<Link>& link, const Slot& slot,
                                        std::unique_ptr<TcpStream> stream);
  /// Detaches the connection. Its socket closes when its last turn has ended.
  void remove(SocketConnection& connection);

  /// Does the loop's part of the work, once the engines have run. Returns whether there was any.
  bool run();
  bool has_work_for_loop() const {
    return own_queue_.has_work() ||
           (threads_.empty() ? shared_queue_.has_work() : shared_queue_.has_parked());
  }
  /// Some link carries bulk frames, so the load is worth watching.
  void note_bulk();
  unsigned count() const { return static_cast<unsigned>(threads_.size()); }
  /// Ends the threads for good.
  void stop();

 private:
  void work();
  /// Queues the shared connections that have events.
  void poll(int timeout_ms);
  void wake_a_thread();
  /// Runs `turn`, and counts its time as busy.
  bool timed(const auto& turn);
  void review_load();
  void set_count(unsigned count);

  EventLoop& loop_;
  const std::optional<unsigned> fixed_;
  unsigned most_;
  const Events events_;
  RunQueue own_queue_;
  std::unordered_map<const SocketConnection*, Watch> own_watches_;

  RunQueue shared_queue_;
  Descriptor epoll_;
  /// An eventfd in `epoll_`, which wakes one thread.
  Descriptor doorbell_;
  /// It is set while the loop stands in for the threads.
  std::optional<Watch> epoll_watch_;
  std::mutex mutex_;
  /// By descriptor. An event that comes late may reach the next user of one, which does no harm.
  std::unordered_map<int, std::shared_ptr<SocketConnection>> shared_;
  std::vector<std::thread> threads_;
  std::atomic<unsigned> sleepers_ = 0;
  std::atomic<bool> is_stopping_ = false;

  /// The time that all threads have spent on sockets since the last review.
  std::atomic<Duration::rep> busy_ = 0;
  std::atomic<bool> is_timing_ = false;
  Time last_review_;
  Timer next_review_;
  /// How many reviews in a row have found too few threads, and too many.
  unsigned votes_for_more_ = 0;
  unsigned votes_for_fewer_ = 0;
  /// The sum of the loads in the latter.
  double load_in_votes_ = 0;
};

}  // namespace huddle::daemon
