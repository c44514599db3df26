// What the backend needs from Python itself: the GIL, and Ctrl-C.
#pragma once

#include <Python.h>

#include <chrono>

namespace huddle::pytorch {

/// How long a thread may block before it looks for signals.
inline constexpr std::chrono::milliseconds kSignalInterval{50};

inline bool holds_gil() { return Py_IsInitialized() != 0 && PyGILState_Check() != 0; }

/// Releases the GIL if this thread has it. No lock of the backend's is taken without one of these,
/// because a tensor operation under that lock may need the GIL.
class WithoutGil {
 public:
  WithoutGil() : state_(holds_gil() ? PyEval_SaveThread() : nullptr) {}
  WithoutGil(const WithoutGil&) = delete;
  // At exit, Python ends a daemon thread by unwinding it from here.
  ~WithoutGil() noexcept(false) {
    if (state_ != nullptr) PyEval_RestoreThread(state_);
  }

 private:
  PyThreadState* const state_;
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
