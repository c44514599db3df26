// Keeps a parent and its forked child from harming each other, and the child from keeping the
// parent's sockets open.
#pragma once

#include <mutex>

namespace huddle::client {

/// Grows by one in each forked child, so a handle can tell whether this process made it.
unsigned fork_depth();

/// This is held across fork(). Hold it to change anything that `ForkWatcher::in_child` touches.
std::mutex& fork_mutex();

/// An object with resources that a forked child must release. It must hold fork_mutex() when it
/// starts or stops watching.
class ForkWatcher {
 public:
  ForkWatcher(const ForkWatcher&) = delete;
  ForkWatcher& operator=(const ForkWatcher&) = delete;

  /// Runs in the parent just before it forks, so the child inherits its effects.
  virtual void before_fork() noexcept {}
  /// Runs in the parent before fork() returns, even if it has failed.
  virtual void in_parent() noexcept {}
  /// Runs in the child before fork() returns, so it makes only async-signal-safe calls.
  virtual void in_child() = 0;
  /// Runs when the process exits, after the program's own handlers and destructors.
  virtual void at_exit() {}

 protected:
  ForkWatcher() = default;
  ~ForkWatcher() = default;

  void watch_forks();
  void stop_watching_forks();
};

}  // namespace huddle::client
