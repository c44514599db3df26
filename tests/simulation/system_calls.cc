// The linker redirects libhuddle's blocking calls here (see CMakeLists.txt). On a thread of a
// simulated process they wait on the simulated clock, and let other threads run meanwhile. On any
// other thread they do what they always do.
//
// A thread can be preempted, and so stopped or killed, only in these calls and when it reads the
// clock. Between two such places it runs alone, so the simulation says nothing on memory ordering.
#include <linux/futex.h>

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <cerrno>

#include "tests/simulation/process.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

struct FutexWaiter {
  const std::atomic<std::uint32_t>& word;
  std::uint32_t expected;
  std::uint32_t bits;
  bool is_woken = false;
};

// Only one simulated thread runs at a time, so these need no lock.
std::vector<FutexWaiter*> futex_waiters;
std::uint64_t mutex_unlocks = 0;

/// Simulated processes share libhuddle's global mutexes, as real ones do not. A thread that was
/// stopped with one of those would block them all, so it is not preempted between nested locks.
thread_local int mutexes_held = 0;

void preemption_point() {
  if (const Process* process = Process::current()) process->maybe_preempt();
}

/// Returns false if it times out.
bool futex_wait(FutexWaiter waiter, const timespec& deadline) {
  if (waiter.word.load() != waiter.expected) return true;
  futex_waiters.push_back(&waiter);
  Actor::wait([&] { return waiter.is_woken; },
              Time(std::chrono::seconds(deadline.tv_sec) + Duration(deadline.tv_nsec)));
  std::erase(futex_waiters, &waiter);
  return waiter.is_woken;
}

/// Each process maps a futex word at an address of its own, so the waker's address says nothing.
/// But Huddle changes a word before it wakes its waiters, so those are the ones whose word has
/// changed.
void futex_wake(std::uint32_t bits) {
  for (FutexWaiter* waiter : futex_waiters) {
    waiter->is_woken |= (waiter->bits & bits) != 0 && waiter->word.load() != waiter->expected;
  }
}

}  // namespace

extern "C" {

long __real_syscall(long number, ...);
// Like the real one, it reads six arguments however many were passed.
long __wrap_syscall(long number, long a, long b, long c, long d, long e, long f) {
  // Huddle's futexes are shared between processes. Private ones have other operation codes.
  const int operation = static_cast<int>(b);
  if (number != SYS_futex || (operation != FUTEX_WAIT_BITSET && operation != FUTEX_WAKE_BITSET)) {
    return __real_syscall(number, a, b, c, d, e, f);
  }
  preemption_point();
  const auto bits = static_cast<std::uint32_t>(f);
  if (operation == FUTEX_WAKE_BITSET) {
    futex_wake(bits);
    return 0;
  }
  // NOLINTBEGIN(performance-no-int-to-ptr): this is how a system call takes pointers.
  const auto& word = *reinterpret_cast<std::atomic<std::uint32_t>*>(a);
  const auto& deadline = *reinterpret_cast<const timespec*>(d);
  // NOLINTEND(performance-no-int-to-ptr)
  if (futex_wait({word, static_cast<std::uint32_t>(c), bits}, deadline)) return 0;
  errno = ETIMEDOUT;
  return -1;
}

ssize_t __real_process_vm_readv(pid_t pid, const iovec* own, unsigned long owns,
                                const iovec* theirs, unsigned long their_count,
                                unsigned long flags);
// All simulated processes have one pid. The other rank may be stopped or killed just before a read.
ssize_t __wrap_process_vm_readv(pid_t pid, const iovec* own, unsigned long owns,
                                const iovec* theirs, unsigned long their_count,
                                unsigned long flags) {
  preemption_point();
  if (Process* process = Process::current();
      process != nullptr && !process->may_read(own[1].iov_len)) {
    errno = EPERM;
    return -1;
  }
  const ssize_t bytes = __real_process_vm_readv(pid, own, owns, theirs, their_count, flags);
  preemption_point();
  return bytes;
}

int __real_close(int fd);
int __wrap_close(int fd) {
  if (Process* process = Process::current()) process->on_close(fd);
  return __real_close(fd);
}

int __real_poll(pollfd* fds, nfds_t count, int timeout_ms);
int __wrap_poll(pollfd* fds, nfds_t count, int timeout_ms) {
  if (Process::current() == nullptr || timeout_ms == 0) return __real_poll(fds, count, timeout_ms);
  Actor::wait([&] { return __real_poll(fds, count, 0) != 0; },
              deadline_after(simulated_now(), timeout_ms));
  return __real_poll(fds, count, 0);
}

int __real_connect(int fd, const sockaddr* address, socklen_t size);
int __wrap_connect(int fd, const sockaddr* address, socklen_t size) {
  if (Process::current() == nullptr) return __real_connect(fd, address, size);
  if (Process::current()->connect(fd)) return 0;
  errno = ECONNREFUSED;
  return -1;
}

int __real_eventfd_write(int fd, eventfd_t value);
int __wrap_eventfd_write(int fd, eventfd_t value) {
  preemption_point();
  return __real_eventfd_write(fd, value);
}

int __real_sched_yield();
int __wrap_sched_yield() {
  if (Process::current() == nullptr) return __real_sched_yield();
  Actor::yield();
  return 0;
}

int __real_sched_getcpu();
int __wrap_sched_getcpu() {
  preemption_point();
  return Process::current() != nullptr ? Process::current()->cpu() : __real_sched_getcpu();
}

int __real_pthread_mutex_trylock(pthread_mutex_t* mutex);
int __wrap_pthread_mutex_trylock(pthread_mutex_t* mutex) {
  const int result = __real_pthread_mutex_trylock(mutex);
  if (Process::current() != nullptr && result == 0) ++mutexes_held;
  return result;
}

int __real_pthread_mutex_lock(pthread_mutex_t* mutex);
int __wrap_pthread_mutex_lock(pthread_mutex_t* mutex) {
  if (Process::current() == nullptr) return __real_pthread_mutex_lock(mutex);
  if (mutexes_held++ == 0) preemption_point();
  while (__real_pthread_mutex_trylock(mutex) != 0) {
    Actor::wait([seen = mutex_unlocks] { return mutex_unlocks != seen; });
  }
  return 0;
}

int __real_pthread_mutex_unlock(pthread_mutex_t* mutex);
int __wrap_pthread_mutex_unlock(pthread_mutex_t* mutex) {
  const int result = __real_pthread_mutex_unlock(mutex);
  if (Process::current() == nullptr) return result;
  ++mutex_unlocks;
  if (--mutexes_held == 0) preemption_point();
  return result;
}

}  // extern "C"

// The rest are members of std::thread. They call pthreads from inside
// libstdc++, where the linker cannot redirect the calls. CMakeLists.txt defines their mangled
// names.

/// Has the layout of std::thread::_State, which newer releases of libstdc++ keep private.
struct ThreadState {
  virtual ~ThreadState() = default;
  virtual void run() = 0;

  __attribute__((no_sanitize("vptr"))) static void run_and_delete(ThreadState* state) {
    state->run();
    delete state;
  }
};

// The callee of a std::unique_ptr argument gets the address of the pointer.
void real_start(std::thread*, ThreadState**, void (*)()) asm("__real_" THREAD_START);
void wrapped_start(std::thread*, ThreadState**, void (*)()) asm("__wrap_" THREAD_START);
void wrapped_start(std::thread* thread, ThreadState** state, void (*unused)()) {
  if (Process::current() == nullptr) return real_start(thread, state, unused);
  const auto body = [owned = std::exchange(*state, nullptr)] {
    ThreadState::run_and_delete(owned);
  };
  *thread = std::move(Process::current()->start_thread(body).thread());
}

void real_join(std::thread*) asm("__real_" THREAD_JOIN);
void wrapped_join(std::thread*) asm("__wrap_" THREAD_JOIN);
void wrapped_join(std::thread* thread) {
  if (Process* process = Process::current()) {
    Actor::wait([&actor = process->thread(thread->get_id())] { return actor.has_ended(); });
  }
  real_join(thread);
}

}  // namespace huddle::simulation
