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
/// program has stayed away from the group for a moment.
class ProgressThread {
 public:
  /// The thread runs `body`, which should call `rest` whenever it has nothing to do.
  explicit ProgressThread(std::function<void()> body) : body_(std::move(body)) {}

  /// Starts the thread if need be, and has it return from `rest`.
  void wake(bool is_urgent);
  /// Sleeps with `lock` released. It may return when there is nothing to do.
  void rest(Lock& lock);
  /// Waits for the body to return, which the caller has arranged. `lock` is released.
  void join(Lock& lock);

 private:
  enum class State { kWorking, kAsleep, kNapping };

  const std::function<void()> body_;
  std::thread thread_;
  State state_ = State::kWorking;
  bool is_urgent_ = false;
  shm::EventCount wakeups_{};
  /// Counts the calls of `wake` that were not urgent. A napping thread reads it without the mutex.
  std::atomic<std::uint32_t> visits_ = 0;
  /// The value of `visits_` when the last nap ended.
  std::uint32_t visits_seen_ = 0;
};

}  // namespace huddle::client
