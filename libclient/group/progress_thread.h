#pragma once

#include <functional>
#include <thread>

#include "libclient/call/unlocked_work.h"

namespace huddle::client {

/// The thread that drives a group's calls while none of the program's threads does, and the rules
/// for waking it. The group's mutex guards it.
///
/// Waking a thread takes longer than many small sends, and a program that has started some usually
/// goes on to wait for them itself. So work that is not urgent is left to the thread only once the
/// program has stayed away from the group for a moment, or has turned to another group.
///
/// A process may have hundreds of groups. So only the few threads that have worked last stay, and
/// the others end until their groups need them again.
class ProgressThread {
 public:
  /// The thread runs `body`, which should call `rest` whenever it has nothing to do.
  explicit ProgressThread(std::function<void()> body) : body_(std::move(body)) {}
  ProgressThread(const ProgressThread&) = delete;
  ~ProgressThread();

  /// Starts the thread if need be, and has it return from `rest`.
  void wake(bool is_urgent);
  /// The calling thread has left this one nothing to do.
  void note_idle() const {
    if (left_with_work == this) left_with_work = nullptr;
  }
  /// The calling thread is about to wait in this group, so it will not be back soon in another one
  /// where it has left work.
  void hurry_other() const {
    if (left_with_work != nullptr && left_with_work != this) hurry_last();
  }
  /// Sleeps with `lock` released. It may return when there is nothing to do. If it returns false,
  /// the body must return without taking the lock again.
  bool rest(Lock& lock);
  /// Waits for the body to return, which the caller has arranged. `lock` is released.
  void join(Lock& lock);

 private:
  enum class State { kWorking, kAsleep, kNapping, kEnded };

  static void hurry_last();
  /// Notes whether this thread is asleep, and dismisses the one that has been so longest.
  void set_asleep(bool is_asleep);

  /// The one to which this thread has last left work that is not urgent. It may have been destroyed
  /// since.
  static inline thread_local ProgressThread* left_with_work = nullptr;

  const std::function<void()> body_;
  std::thread thread_;
  State state_ = State::kWorking;
  /// `hurry_last` sets this without the mutex.
  std::atomic<bool> is_urgent_ = false;
  std::atomic<bool> is_dismissed_ = false;
  shm::EventCount wakeups_{};
  /// Counts the calls of `wake` that were not urgent. A napping thread reads it without the mutex.
  std::atomic<std::uint32_t> visits_ = 0;
  /// The value of `visits_` when the last nap ended.
  std::uint32_t visits_seen_ = 0;
};

}  // namespace huddle::client
