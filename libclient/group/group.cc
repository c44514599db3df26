#include "libclient/group/group.h"

#include <algorithm>

#include "base/blocked_signals.h"

namespace huddle::client {
namespace {

using namespace std::chrono_literals;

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

}  // namespace

Group::Group(shm::Roster roster, int rank, const shm::ControlSegmentReady& control_segment,
             std::shared_ptr<Connection> daemon, const GroupOptions& habits)
    : roster_(std::move(roster)),
      habits_(habits),
      daemon_(std::move(daemon)),
      station_(roster_, rank, daemon_, control_segment) {}

Group::~Group() { stop_progress(); }

bool Group::step(Lock& lock) {
  if (station_.is_busy()) {
    pipeline_.post();
    mailbox_.post();
    return false;
  }
  station_.look();
  const bool worked = pipeline_.step(lock);
  return mailbox_.step(lock) || worked;
}

bool Group::is_worth_spinning() const {
  if (pipeline_.pending().empty() || pipeline_.needs_steps()) return true;
  const Call& oldest = *pipeline_.pending().front();
  return std::max(oldest.in.bytes, oldest.out.bytes) <= kLargestWorthSpinning;
}

void Group::idle(Lock& lock, std::uint32_t seen, const shm::WatchedWord& watched, Time now,
                 Time wake) {
  shm::EventCount& events = station_.completion_queue.events;
  const Time spin_until = is_worth_spinning() ? std::min(wake, now + kSpin) : now;
  ++idlers_;
  lock.unlock();
  if (!events.spin(seen, watched, now, spin_until)) {
    lock.lock();
    pipeline_.announce();
    lock.unlock();
    events.sleep(seen, watched, wake);
  }
  lock.lock();
  --idlers_;
}

template <class Condition>
bool Group::drive(Lock& lock, Time deadline, const Condition& reached) {
  for (bool last_look = false; !reached();) {
    const std::uint32_t seen = station_.completion_queue.events.current();
    const bool worked = step(lock);
    const shm::WatchedWord watched = pipeline_.take_watched_word();
    if (reached()) break;
    if (last_look) return false;
    const Time now = Clock::now();
    if (!worked && now >= next_check_) check_daemon(now);
    last_look = now >= deadline;
    if (worked || last_look) continue;

    idle(lock, seen, watched, now, std::min({deadline, next_check_, station_.next_poll(now)}));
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
  if (const std::optional<StatusError> loss = station_.check_heartbeat(now)) {
    station_.abort_reason(shm::AbortReason::kDaemonSilent);
    station_.give_up(*loss, /*released=*/daemon_->closed());
    return;
  }
  // The grace runs from now, not from the deadline: this process may have been stopped too.
  const Operation* urgent = pipeline_.most_urgent();
  const Operation* parcel = mailbox_.most_urgent();
  if (urgent == nullptr || (parcel != nullptr && parcel->deadline < urgent->deadline))
    urgent = parcel;
  overdue_since_ =
      urgent != nullptr && urgent->deadline <= now ? std::min(overdue_since_, now) : kNever;
  if (urgent != nullptr && overdue_since_ <= now - kTimeoutGrace) {
    station_.abort_reason(shm::AbortReason::kCallOverdue);
    station_.give_up(
        timeout_error(urgent->timeout_ms, daemon_->describe() + " does not answer", kNobody),
        /*released=*/false);
  }
}

void Group::submit(const std::shared_ptr<Call>& call, bool block) {
  if (call->timeout_ms == 0) call->timeout_ms = timeout_ms();
  call->is_awaited |= block;
  Lock lock(mutex_);
  queue(lock, call, block);
}

void Group::queue(Lock& lock, const std::shared_ptr<Call>& call, bool block) {
  pipeline_.add(call);
  step(lock);
  if (pipeline_.is_crossing() && pipeline_.last_post() >= next_check_in_lane()) {
    check_daemon(pipeline_.last_post());
  }
  if (!call->is_awaited) {
    pipeline_.leave_alone(lock);
  } else if (!block && !call->rejection && idlers_ == 0) {
    return;
  }
  follow(lock, *call, block);
}

// Calls in the lane would not notice by themselves that the daemon has gone.
Time Group::next_check_in_lane() const { return next_check_ - kCheckInterval + 1ms; }

void Group::run(const CallArgs& order, std::shared_ptr<Call> (*make)(const CallArgs&, Caller)) {
  Lock lock(mutex_);
  std::shared_ptr<Call> call;
  if (auto* kept = is_idle() && !station_.has_unseen_error() ? repeats_.find(order) : nullptr) {
    station_.look();
    if (pipeline_.dash(**kept, next_check_in_lane(), kSpin)) return;
    call = std::move(*kept);
  } else {
    // Checking a GPU's buffers calls the driver, which may take long.
    lock.unlock();
    call = make(order, {rank(), size()});
    if (call->timeout_ms == 0) call->timeout_ms = timeout_ms();
    call->is_awaited = true;
    lock.lock();
  }
  queue(lock, call, /*block=*/true);
  if (call->error) throw StatusError(*call->error);
  repeats_.keep(order, std::move(call));
}

void Group::submit(const std::shared_ptr<Parcel>& parcel, bool block) {
  // Unlike a collective, it takes no number, so no other rank need hear of a mistake.
  if (parcel->rejection) throw station_.explain(*parcel, *parcel->rejection);
  if (parcel->timeout_ms == 0) parcel->timeout_ms = timeout_ms();
  Lock lock(mutex_);
  mailbox_.add(parcel);
  step(lock);
  follow(lock, *parcel, block);
}

void Group::follow(Lock& lock, const Operation& operation, bool block) {
  drive_in_foreground(lock, kNever,
                      [&] { return !block || operation.rejection || operation.done; });
  if (operation.rejection) throw station_.explain(operation, *operation.rejection);
}

bool Group::wait(const Operation& operation, Time deadline) {
  Lock lock(mutex_);
  return drive_in_foreground(lock, deadline, [&] { return operation.done.load(); });
}

bool Group::adopt(Operation& operation, Notification notification) {
  const Lock lock(mutex_);
  if (operation.done) return false;
  if (notification.callback != nullptr) {
    if (operation.notification.callback != nullptr) {
      throw StatusError(HUDDLE_ERROR_ARGUMENT, operation.title() + " has a callback already");
    }
    operation.notification = notification;
  }
  if (!std::exchange(operation.adopted, true)) ++station_.adopted;
  hand_over();
  return true;
}

void Group::abandon(Operation& operation) {
  {
    const Lock lock(mutex_);
    operation.is_abandoned = true;
    if (operation.done) return station_.answer_for(operation);
  }
  adopt(operation);
}

void Group::check() {
  const Lock lock(mutex_);
  if (const Time now = Clock::now(); now >= next_check_) check_daemon(now);
  station_.look();
  if (station_.failure())
    throw roster_.explain(*station_.failure(), "group " + quote(roster_.name));
}

void Group::require_daemon() {
  const Lock lock(mutex_);
  if (const std::optional<StatusError> loss = station_.check_heartbeat(Clock::now()))
    throw StatusError(*loss);
}

void Group::fail_for_shrinking() {
  Lock lock(mutex_);
  station_.abort_reason(shm::AbortReason::kShrinking);
  drive_in_foreground(lock, kNever, [this] {
    station_.look();
    return station_.failure() && is_idle();
  });
}

void Group::abort() {
  ++aborts_;
  const auto has_ended = [this] { return is_idle(); };
  Lock lock(mutex_);
  station_.abort_reason(shm::AbortReason::kAborted);
  drive_in_foreground(lock, Clock::now() + kAbortGrace, has_ended);
  station_.give_up(
      StatusError(HUDDLE_ERROR_ABORTED, concat("rank ", rank(), " aborted the group"), rank()),
      /*released=*/false);
  drive_in_foreground(lock, kNever, has_ended);
  if (station_.left_unconfirmed()) {
    throw StatusError(
        HUDDLE_ERROR_UNCONFIRMED,
        concat("group ", quote(roster_.name), " is aborted, but ", daemon_->describe(),
               " does not answer, and may still use its buffers"));
  }
}

void Group::leave() {
  Lock lock(mutex_);
  const auto& pending = pipeline_.pending();
  drive_in_foreground(lock, kNever, [&] {
    return mailbox_.empty() && std::all_of(pending.begin(), pending.end(), [](const auto& call) {
             return call->rejection.has_value();
           });
  });
  drive_in_foreground(lock, Clock::now() + kRejectionGrace, [&] { return pending.empty(); });
  lock.unlock();
  stop_progress();
  station_.gpus.withdraw();
  daemon_->leave();
}

bool Group::needs_progress() const {
  return waiters_ == 0 && !stopping_ &&
         (pipeline_.has_background_work() || mailbox_.needs_steps() || station_.adopted != 0);
}

void Group::hand_over() {
  if (pipeline_.is_crossing()) {
    pipeline_.announce();
    // They may have begun to wait before there was anything to watch in the lane.
    if (idlers_ != 0) station_.completion_queue.events.signal();
  }
  if (!needs_progress()) return;
  if (progress_.joinable()) {
    work_.notify_one();
    return;
  }
  try {
    const BlockedSignals blocked;
    progress_ = std::thread(&Group::make_progress, this);
  } catch (const std::system_error&) {
    // With no thread to be had, calls still progress whenever they are tested or awaited.
  }
}

void Group::make_progress() {
  pthread_setname_np(pthread_self(), "huddle-progress");
  Lock lock(mutex_);
  try {
    while (!stopping_) {
      drive(lock, kNever, [this] { return !needs_progress(); });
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
  station_.completion_queue.events.signal();
  progress_.join();
}

}  // namespace huddle::client
