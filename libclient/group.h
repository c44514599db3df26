#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "libclient/pipeline.h"

namespace huddle::client {

struct Identity {
  std::string name;
  int rank = 0;
  int size = 0;
  std::int64_t timeout_ms = 0;
};

/// One rank's side of a group. A thread that waits for a call drives the pipeline itself. When
/// none does and there is copying to do, a progress thread takes over; a program that makes only
/// blocking calls never starts one.
class Group {
 public:
  Group(Identity identity, std::shared_ptr<Connection> daemon, const shm::Joined& joined);
  Group(const Group&) = delete;
  ~Group();

  const Identity& identity() const { return identity_; }

  /// Queues a call, and waits for it if `block`. Throws if the call was rejected.
  void submit(const std::shared_ptr<Call>& call, bool block);
  /// Whether the call has ended by the deadline.
  bool wait(const Call& call, shm::Time deadline);
  /// Nobody will wait for the call, yet its buffers must be let go when it ends.
  void adopt(const Call& call);

  void abort();
  void leave();

 private:
  using Lock = std::unique_lock<std::mutex>;

  /// Steps the pipeline, and sleeps when it is stuck, until `reached()` or the deadline.
  template <class Condition>
  bool drive(Lock& lock, shm::Time deadline, const Condition& reached);
  /// The same, for a caller's thread, which relieves the progress thread meanwhile.
  template <class Condition>
  bool drive_in_foreground(Lock& lock, shm::Time deadline, const Condition& reached);
  void check_daemon(shm::Time now);

  bool needs_progress() const;
  void hand_over();
  void make_progress();
  void stop_progress();

  const Identity identity_;
  const std::shared_ptr<Connection> daemon_;

  std::mutex mutex_;
  Pipeline pipeline_;
  shm::Time next_check_;
  /// When this process first saw that a call was past its deadline.
  shm::Time overdue_since_ = shm::kNever;

  int waiters_ = 0;
  /// Some call with a lower number has no handle.
  std::uint64_t adopted_until_ = 0;
  bool stopping_ = false;
  std::condition_variable work_;
  std::thread progress_;
};

}  // namespace huddle::client
