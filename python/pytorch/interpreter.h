// What the backend needs from Python itself: the GIL, its exit, and Ctrl-C.
#pragma once

#include <Python.h>

#include <chrono>
#include <exception>
#include <shared_mutex>

#include "python/sigint.h"

namespace huddle::pytorch {

using python::kSignalInterval;

inline bool holds_gil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

/// The library runs the backend's hooks on its own threads too. They must not use PyTorch while
/// Python shuts down and PyTorch's statics are destroyed. So each hook shares this lock, and the
/// thread that exits takes it for good.
namespace exit_lock {

std::shared_lock<std::shared_mutex> share();
void take();
/// Releases the lock if this thread has taken it, and returns whether it had.
bool release();

}  // namespace exit_lock

/// Releases the GIL if this thread has it. The backend takes none of its locks outside such a
/// scope, because a tensor operation under that lock may need the GIL. It also releases the exit
/// lock, so that a destructor can still wait for calls while Python shuts down.
class WithoutGil {
 public:
  WithoutGil() : state_(holds_gil() ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  // At exit, Python ends a daemon thread by unwinding it from here.
  ~WithoutGil() noexcept(false) {
    if (had_exit_lock_) exit_lock::take();
    if (state_ != nullptr) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* const state_;
  const bool had_exit_lock_ = exit_lock::release();
};

/// Runs Python's handler for SIGINT, if that has arrived and this is the main thread, and throws
/// what it raises.
void check_ctrl_c();

/// Lets Ctrl-C end one wait. The call gets a moment to end by itself, which keeps its group usable.
class Interruption {
 public:
  void check();
  bool has_raised() const { return bool(raised_); }
  bool must_give_up() const { return std::chrono::steady_clock::now() >= give_up_at_; }
  void throw_if_raised() const {
    if (raised_) std::rethrow_exception(raised_);
  }

 private:
  std::exception_ptr raised_;
  std::chrono::steady_clock::time_point give_up_at_ = std::chrono::steady_clock::time_point::max();
};

/// Makes Ctrl-C end a wait for a future. PyTorch cannot interrupt such a wait, which ends only when
/// the future completes. So if the main thread does not handle a Ctrl-C promptly, a helper thread
/// calls `unblock` repeatedly until it has.
namespace ctrl_c {

/// Must be called once, with the GIL.
void configure(void (*unblock)());
/// Installs the signal handler, unless the program has one of its own in C. This is called for
/// every future, because Python replaces the handler whenever the program calls signal.signal.
void watch();
/// Whether there has been a Ctrl-C that the main thread has yet to handle.
bool is_unhandled();
void stop_watching();

}  // namespace ctrl_c
}  // namespace huddle::pytorch
