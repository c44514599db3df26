#include "libclient/group.h"

#include <algorithm>
#include <csignal>

namespace huddle::client {
namespace {

using namespace std::chrono_literals;
using shm::Clock;
using shm::concat;
using shm::Error;
using shm::Time;

/// How long a waiter yields before it sleeps.
constexpr auto kSpin = 100us;
/// Beyond this, a call on shared buffers outlasts the spin, and the daemon can use the CPU.
constexpr std::size_t kLargestWorthSpinning = 2 << 20;
constexpr auto kCheckInterval = 100ms;
/// The daemon reports timeouts, and may take a second to find out whom to blame.
constexpr auto kTimeoutGrace = 2s;
constexpr auto kAbortGrace = 700ms;
/// How long leaving waits for the other ranks to hear of a rejected call.
constexpr auto kRejectionGrace = 1s;

bool worth_spinning(const Pipeline& pipeline) {
  return pipeline.pending().empty() || pipeline.needs_steps() ||
         pipeline.pending().front()->out.bytes <= kLargestWorthSpinning;
}

}  // namespace

Group::Group(Identity identity, std::shared_ptr<Connection> daemon, const shm::Joined& joined)
    : identity_(std::move(identity)),
      daemon_(std::move(daemon)),
      pipeline_(identity_.name, *daemon_, joined) {}

Group::~Group() { stop_progress(); }

template <class Condition>
bool Group::drive(Lock& lock, Time deadline, const Condition& reached) {
  for (bool last_look = false; !reached();) {
    const std::uint32_t seen = pipeline_.events().current();
    const bool worked = pipeline_.step(lock);
    if (reached()) break;
    if (last_look) return false;
    const Time now = Clock::now();
    if (!worked && now >= next_check_) check_daemon(now);
    last_look = now >= deadline;
    if (worked || last_look) continue;

    const Time wake = std::min(deadline, next_check_);
    const Time spin_until = worth_spinning(pipeline_) ? std::min(wake, now + kSpin) : now;
    lock.unlock();
    if (!pipeline_.events().spin(seen, spin_until)) pipeline_.events().sleep(seen, wake);
    lock.lock();
  }
  return true;
}

template <class Condition>
bool Group::drive_in_foreground(Lock& lock, Time deadline, const Condition& reached) {
  ++waiters_;
  const bool result = drive(lock, deadline, reached);
  --waiters_;
  hand_over();
  return result;
}

void Group::check_daemon(Time now) {
  next_check_ = now + kCheckInterval;
  if (daemon_->closed()) {
    pipeline_.give_up(Error(HUDDLE_ERROR_DAEMON_LOST, daemon_->describe() + " died"),
                      /*released=*/true);
    return;
  }
  // The grace runs from now, not from the deadline: this process may have been stopped too.
  const Call* urgent = pipeline_.most_urgent();
  overdue_since_ =
      urgent != nullptr && urgent->deadline <= now ? std::min(overdue_since_, now) : shm::kNever;
  if (urgent != nullptr && overdue_since_ <= now - kTimeoutGrace) {
    pipeline_.quit(HUDDLE_ERROR_TIMEOUT);
    pipeline_.give_up(shm::timeout_error(urgent->timeout_ms,
                                         daemon_->describe() + " does not answer", shm::kNobody),
                      /*released=*/false);
  }
}

void Group::submit(const std::shared_ptr<Call>& call, bool block) {
  if (call->timeout_ms == 0) call->timeout_ms = identity_.timeout_ms;
  Lock lock(mutex_);
  pipeline_.add(call);
  if (block && !call->rejection) {
    drive_in_foreground(lock, shm::kNever, [&] { return call->done.load(); });
    return;
  }
  pipeline_.step(lock);
  hand_over();
  if (call->rejection) throw pipeline_.explain(*call, *call->rejection);
}

bool Group::wait(const Call& call, Time deadline) {
  Lock lock(mutex_);
  return drive_in_foreground(lock, deadline, [&] { return call.done.load(); });
}

void Group::adopt(const Call& call) {
  const Lock lock(mutex_);
  adopted_until_ = std::max(adopted_until_, call.number + 1);
  hand_over();
}

void Group::abort() {
  const auto idle = [this] { return pipeline_.pending().empty(); };
  Lock lock(mutex_);
  pipeline_.quit(HUDDLE_ERROR_ABORTED);
  drive_in_foreground(lock, Clock::now() + kAbortGrace, idle);
  pipeline_.give_up(Error(HUDDLE_ERROR_ABORTED,
                          concat("rank ", identity_.rank, " aborted the group"), identity_.rank),
                    /*released=*/false);
  drive_in_foreground(lock, shm::kNever, idle);
  if (pipeline_.left_unconfirmed()) {
    throw Error(HUDDLE_ERROR_UNCONFIRMED,
                concat("group ", shm::quote(identity_.name), " is aborted, but ",
                       daemon_->describe(), " does not answer, and may still use its buffers"));
  }
}

void Group::leave() {
  Lock lock(mutex_);
  const auto& pending = pipeline_.pending();
  drive_in_foreground(lock, shm::kNever, [&] {
    return std::all_of(pending.begin(), pending.end(),
                       [](const auto& call) { return call->rejection.has_value(); });
  });
  drive_in_foreground(lock, Clock::now() + kRejectionGrace, [&] { return pending.empty(); });
  lock.unlock();
  stop_progress();
  daemon_->send(shm::Leave{});
}

bool Group::needs_progress() const {
  const auto& pending = pipeline_.pending();
  return waiters_ == 0 && !stopping_ && !pending.empty() &&
         (pipeline_.needs_steps() || pending.front()->number < adopted_until_);
}

void Group::hand_over() {
  if (!needs_progress()) return;
  if (progress_.joinable()) {
    work_.notify_one();
    return;
  }
  // The program's signal handlers should run on the program's threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  for (const int fault : {SIGSEGV, SIGBUS}) sigdelset(&all, fault);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    progress_ = std::thread(&Group::make_progress, this);
  } catch (const std::system_error&) {
    // With no thread to be had, calls still progress whenever they are tested or awaited.
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void Group::make_progress() {
  pthread_setname_np(pthread_self(), "huddle-progress");
  Lock lock(mutex_);
  try {
    while (!stopping_) {
      drive(lock, shm::kNever, [this] { return !needs_progress(); });
      work_.wait(lock, [this] { return stopping_ || needs_progress(); });
    }
  } catch (const std::bad_alloc&) {
    // As above. An exception that left this thread would end the program.
  }
}

void Group::stop_progress() {
  {
    const Lock lock(mutex_);
    stopping_ = true;
    if (!progress_.joinable()) return;
  }
  work_.notify_one();
  pipeline_.events().signal();
  progress_.join();
}

}  // namespace huddle::client
