// Runs code that blocks, one thread at a time and in an order that the seed decides.
#pragma once

#include <semaphore.h>

#include <functional>
#include <thread>

#include "base/clock.h"

namespace huddle::simulation {

/// A thread that runs only within `take_turn`. Its sleeps use the simulated clock.
class Actor {
 public:
  Actor(Time start, std::function<void()> body);
  Actor(const Actor&) = delete;
  /// Kills the actor first if it has not ended.
  ~Actor();

  /// Lets the actor run until it next yields or sleeps.
  void take_turn();
  /// From now on each `yield` throws on the actor's thread, which unwinds its stack.
  void kill() { is_killed_ = true; }
  bool has_ended() const { return has_ended_; }
  bool can_run() const;
  /// Lets the caller move the thread out and join it.
  std::thread& thread() { return thread_; }
  Time wakes_at() const { return has_ended_ ? kNever : wakes_at_; }

  /// Ends the turn of the calling actor, which asks for no other turn before `until`.
  static void yield(Time until = {});
  /// Yields until `is_over` returns true or the deadline passes. `can_run` calls `is_over`.
  static void wait(std::function<bool()> is_over, Time deadline = kNever);

 private:
  friend bool sleep_if_actor(Duration length);

  void pause(Time until);

  Time wakes_at_;
  std::function<bool()> wait_is_over_;
  bool is_killed_ = false;
  bool has_ended_ = false;
  sem_t turn_begins_{};
  sem_t turn_ends_{};
  std::thread thread_;
};

}  // namespace huddle::simulation
