// What the backend needs from Python itself: the GIL, its exit, and Ctrl-C.
#pragma once

#include <Python.h>

#include <chrono>
#include <shared_mutex>

namespace huddle::pytorch {

/// How long a thread may block before it looks for signals.
inline constexpr std::chrono::milliseconds kSignalInterval{50};

inline bool holds_gil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

/// The library runs the backend's hooks on its own threads too. They must not use PyTorch while
/// Python shuts down and PyTorch's statics are destroyed. So each hook shares this lock, and the
/// thread that exits takes it for good.
namespace exit_lock {

std::shared_lock<std::shared_mutex> share();
void take();
/// Returns whether this thread held the lock.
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

/// Runs Python's signal handlers, if this is the main thread, and throws what they raise.
void check_signals();

/// Whether Python code that DistributedDataParallel has called, for a gradient bucket, is running
/// on this thread.
bool in_python_comm_hook();

/// A future's wait cannot be interrupted: it ends only when the future does. So after a Ctrl-C that
/// the main thread does not answer, a thread calls `unblock` until it does.
namespace ctrl_c {

/// Once, with the GIL.
void configure(void (*unblock)());
/// Before a future is handed out. Python drops the watch whenever a program sets a handler.
void watch();
/// Whether the main thread was unblocked, and has yet to raise KeyboardInterrupt.
bool is_unhandled();
void stop_watching();

}  // namespace ctrl_c
}  // namespace huddle::pytorch
