#include "libclient/process/forks.h"

#include <pthread.h>

#include <unordered_set>

#include "base/no_cancellation.h"

namespace huddle::client {
namespace {

unsigned depth = 0;

struct Watchers {
  std::mutex mutex;
  std::unordered_set<ForkWatcher*> all;
};

Watchers& watchers();

void run_before_fork() {
  watchers().mutex.lock();
  // A thread that was cancelled in a watcher's system call would never unlock the mutex.
  const NoCancellation no_cancellation;
  for (ForkWatcher* watcher : watchers().all) watcher->before_fork();
}

void run_in_parent() {
  for (ForkWatcher* watcher : watchers().all) watcher->in_parent();
  watchers().mutex.unlock();
}

void run_in_child() {
  ++depth;
  for (ForkWatcher* watcher : watchers().all) watcher->in_child();
  watchers().mutex.unlock();
}

// Never destroyed: other threads may still be using Huddle while the process exits.
Watchers& watchers() {
  static Watchers* const instance = [] {
    pthread_atfork(run_before_fork, run_in_parent, run_in_child);
    return new Watchers;
  }();
  return *instance;
}

__attribute__((destructor)) void run_at_exit() {
  // exit() may have been called from a signal handler, on a thread that holds the lock.
  const std::unique_lock lock(watchers().mutex, std::try_to_lock);
  if (!lock) return;
  for (ForkWatcher* watcher : watchers().all) watcher->at_exit();
}

}  // namespace

unsigned fork_depth() {
  // Forks are counted only once the handlers are installed.
  watchers();
  return depth;
}

std::mutex& fork_mutex() { return watchers().mutex; }

void ForkWatcher::watch_forks() { watchers().all.insert(this); }

void ForkWatcher::stop_watching_forks() { watchers().all.erase(this); }

}  // namespace huddle::client
