// Waiting without the GIL, in a way that Ctrl-C can end.
#pragma once

#include <cxxabi.h>

#include <optional>

#include "python/arrays/numpy.h"
#include "python/sigint.h"

namespace huddle::arrays {

using Clock = std::chrono::steady_clock;

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(state_);
    } catch (const abi::__forced_unwind&) {
      // Python is shutting down, and would end this daemon thread by unwinding it.
      for (;;) pause();
    }
  }

 private:
  PyThreadState* const state_ = PyEval_SaveThread();
};

/// Calls `has_ended(limit)` without the GIL until it returns true, or until the deadline. Returns
/// its last answer. If Ctrl-C raises and the wait does not end in a moment, this calls `give_up`.
/// Either way, it then throws what Ctrl-C has raised.
bool wait_interruptibly(const auto& has_ended, const auto& give_up,
                        Clock::time_point deadline = Clock::time_point::max()) {
  const auto wait_for = [&](Clock::duration limit) {
    const WithoutGil released;
    return has_ended(std::chrono::ceil<std::chrono::milliseconds>(limit));
  };
  for (;;) {
    const Clock::duration left = std::max(deadline - Clock::now(), Clock::duration::zero());
    if (wait_for(std::min<Clock::duration>(left, python::kSignalInterval))) return true;
    if (!python::run_sigint_handler()) {
      nb::python_error raised;
      if (!wait_for(python::kTimeAfterCtrlC)) give_up();
      throw std::move(raised);
    }
    if (left <= python::kSignalInterval) return false;
  }
}

}  // namespace huddle::arrays
