#include "python/pytorch/interpreter.h"

#include <pybind11/pybind11.h>
#include <semaphore.h>

#include <mutex>
#include <utility>

#include "python/pytorch/process.h"

namespace huddle::pytorch {

namespace py = pybind11;

namespace exit_lock {
namespace {

struct ExitLock {
  std::shared_mutex mutex;
};

thread_local std::shared_mutex* held_exit_mutex = nullptr;

}  // namespace

std::shared_lock<std::shared_mutex> share() {
  return std::shared_lock(per_process<ExitLock>().mutex);
}

void take() {
  held_exit_mutex = &per_process<ExitLock>().mutex;
  held_exit_mutex->lock();
}

bool release() {
  if (held_exit_mutex == nullptr) return false;
  std::exchange(held_exit_mutex, nullptr)->unlock();
  return true;
}

}  // namespace exit_lock

void check_ctrl_c() {
  if (!python::is_main_thread() || Py_IsInitialized() == 0) return;
  const py::gil_scoped_acquire gil;
  if (!python::run_sigint_handler()) throw py::error_already_set();
}

void Interruption::check() {
  try {
    check_ctrl_c();
  } catch (const py::error_already_set&) {
    raised_ = std::current_exception();
    give_up_at_ = std::min(give_up_at_, std::chrono::steady_clock::now() + python::kTimeAfterCtrlC);
  }
}

namespace ctrl_c {
namespace {

constexpr std::chrono::milliseconds kTimeToHandle{150};

void (*unblock_waiters)() = nullptr;
/// The C signal handler that Python installs for all of its own handlers.
void (*pythons_handler)(int) = nullptr;

struct Watch {
  Watch() { sem_init(&signalled, 0, 0); }

  sem_t signalled{};
  std::once_flag started;
  std::atomic<bool> unhandled = false;
  /// Held while the helper thread uses Python.
  std::mutex mutex;
  bool stopped = false;
};

/// The signal handler cannot use per_process, which allocates. In a forked child this may still
/// point to the copy of the parent's semaphore, which does no harm.
std::atomic<sem_t*> signalled = nullptr;

void on_sigint(int number) {
  pythons_handler(number);
  const int saved = errno;
  sem_post(signalled);
  errno = saved;
}

/// Whether SIGINT has Python's default handler. A program that has set its own may mean to go on
/// after Ctrl-C, so its groups must not be aborted.
bool raises_keyboard_interrupt() {
  const py::gil_scoped_acquire gil;
  try {
    const py::module_ signal = py::module_::import("signal");
    return signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
  } catch (const py::error_already_set&) {
    return false;
  }
}

void follow_signal(Watch& state) {
  // Python runs pending calls at the same points as signal handlers, so this one shows that the
  // main thread has handled the signal.
  const auto mark_handled = [](void* /*unused*/) {
    per_process<Watch>().unhandled = false;
    return 0;
  };
  std::unique_lock lock(state.mutex);
  if (state.stopped) return;
  state.unhandled = true;
  if (Py_AddPendingCall(mark_handled, nullptr) != 0) state.unhandled = false;
  while (state.unhandled) {
    lock.unlock();
    std::this_thread::sleep_for(kTimeToHandle);
    lock.lock();
    if (state.stopped) return;
    if (state.unhandled && raises_keyboard_interrupt()) unblock_waiters();
  }
}

}  // namespace

void configure(void (*unblock)()) {
  unblock_waiters = unblock;
  const py::object handler = py::module_::import("signal").attr("getsignal")(SIGINT);
  struct sigaction current {};
  sigaction(SIGINT, nullptr, &current);
  if (PyCallable_Check(handler.ptr()) != 0 && (current.sa_flags & SA_SIGINFO) == 0 &&
      current.sa_handler != SIG_DFL && current.sa_handler != SIG_IGN) {
    pythons_handler = current.sa_handler;
  }
}

void watch() {
  if (pythons_handler == nullptr) return;
  Watch& state = per_process<Watch>();
  std::call_once(state.started, [&] {
    signalled = &state.signalled;
    start_thread("huddle-ctrl-c", [&state] {
      for (;;) {
        if (sem_wait(&state.signalled) == 0) follow_signal(state);
      }
    });
  });
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler != pythons_handler) return;
  action.sa_handler = on_sigint;
  sigaction(SIGINT, &action, nullptr);
}

bool is_unhandled() { return per_process<Watch>().unhandled; }

void stop_watching() {
  const WithoutGil released;
  Watch& state = per_process<Watch>();
  const std::lock_guard lock(state.mutex);
  state.stopped = true;
}

}  // namespace ctrl_c
}  // namespace huddle::pytorch
