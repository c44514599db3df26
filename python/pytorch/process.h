// State and threads that belong to one process, and that a forked child does not inherit.
#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>
#include <thread>

#include "base/blocked_signals.h"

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
  const BlockedSignals blocked;
  std::thread([name, body = std::move(body)] {
    pthread_setname_np(pthread_self(), name);
    body();
  }).detach();
}

}  // namespace huddle::pytorch
