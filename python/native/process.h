// State and threads that belong to one process, and that a forked child does not inherit.
#pragma once

#include <pthread.h>

#include <atomic>
#include <csignal>
#include <memory>
#include <thread>

namespace huddle::pytorch {

/// Returns this process's one instance of `State`. It is never destroyed, because threads may use
/// it during exit. A forked child makes its own, because a mutex in the parent's may have been
/// locked at the fork.
template <class State>
State& per_process() {
  static std::atomic<State*> instance = nullptr;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  State* current = instance.load(std::memory_order_acquire);
  if (current != nullptr) return *current;
  auto made = std::make_unique<State>();
  return instance.compare_exchange_strong(current, made.get()) ? *made.release() : *current;
}

/// Starts a detached thread with signals blocked, so that they go to the program's own threads.
inline void start_thread(const char* name, auto body) {
  struct Mask {
    Mask() {
      sigset_t all;
      sigfillset(&all);
      for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&all, fault);
      pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~Mask() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
    sigset_t before{};
  } const mask;
  std::thread([name, body] {
    pthread_setname_np(pthread_self(), name);
    body();
  }).detach();
}

}  // namespace huddle::pytorch
