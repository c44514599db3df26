#include "libclient/group/group.h"

#include <algorithm>

namespace huddle::client {
namespace {

using namespace std::chrono_literals;

/// A larger call on shared buffers outlasts the spin, so the CPU is better left to the daemon.
constexpr std::size_t kMaxBytesWorthSpinning = 2 << 20;
/// How long an abort waits for the daemon to confirm it.
constexpr auto kAbortGrace = 700ms;
/// How long leaving waits for the other ranks to hear of a rejected call.
constexpr auto kRejectionGrace = 1s;

}  // namespace

Group::Group(shm::Roster roster, int rank, const shm::ControlSegmentReady& control_segment,
             std::shared_ptr<Connection> daemon, const GroupOptions& options)
    : options_(options),
      id_(control_segment.group),
      context_(std::move(roster), rank, std::move(daemon), control_segment) {
  if (context_.roster().nodes.size() == 1) return;
  const Duration timeout = deadline_after(Time(), options.timeout_ms) - Time();
  context_.daemon().await_delivery_on_leaving(std::min<Duration>(timeout, context_.peer_timeout()));
}

Group::~Group() { stop_progress(); }

bool Group::step(Lock& lock, Time& now) {
  if (context_.unlocked_work().is_running()) {
    collectives_.post();
    p2p_.post();
    return false;
  }
  context_.errors().poll();
  const bool worked = collectives_.step(lock);
  if (worked) now = kNever;
  return p2p_.step(lock, now) || worked;
}

shm::WaitingThread Group::this_thread() const {
  // The id is kept, to save a system call. A forked child finds another pid with it.
  thread_local std::pair<pid_t, pid_t> known;
  if (known.first != main_thread_) known = {main_thread_, thread_id()};
  const bool is_programs = known.second == main_thread_ || known.second == joining_thread_;
  return is_programs ? shm::kProgramThread : shm::kOtherThread;
}

bool Group::is_worth_spinning() const {
  if (collectives_.pending().empty() || collectives_.needs_steps()) return true;
  const QueuedCall& oldest = *collectives_.pending().front();
  return std::max(oldest.in.bytes, oldest.out.bytes) <= kMaxBytesWorthSpinning;
}

void Group::wait_for_event(Lock& lock, std::uint32_t seen, Time& now, Time wake) {
  shm::Watches watches = collectives_.take_watches();
  watches.channels = std::move(spare_watches_);
  // While another thread copies, this one cannot read the channels, and is woken when it can.
  if (!context_.unlocked_work().is_running()) p2p_.watch(watches);
  const Time start = now;
  const Time spin_until = is_worth_spinning() ? std::min(wake, now + shm::kSpinTime) : now;
  const bool is_held_up = waiters_ != 0 || context_.has_adopted();
  if (is_held_up) set_waiting_threads(waiting_threads_ | this_thread());
  progress_.hurry_other();
  ++idle_threads_;
  lock.unlock();
  if (!context_.queues().events().spin(seen, watches, now, spin_until)) {
    sleep(lock, seen, watches, wake);
    now = Clock::now();
    if (is_held_up) context_.queues().submissions().time_held_up += (now - start).count();
  }
  lock.lock();
  --idle_threads_;
  watches.channels.clear();
  spare_watches_ = std::move(watches.channels);
}

void Group::sleep(Lock& lock, std::uint32_t seen, const shm::Watches& watches, Time wake) {
  lock.lock();
  collectives_.ring_if_urgent();
  p2p_.report_lane_requests(kNever);
  lock.unlock();
  context_.queues().sleep(seen, watches, wake);
}

template <class Condition>
bool Group::drive(Lock& lock, Time deadline, const Condition& reached, Time now) {
  bool is_last_pass = false;
  while (!reached()) {
    beat(/*is_waiting=*/true);
    const std::uint32_t seen = context_.queues().events().current();
    const bool worked = step(lock, now);
    if (reached() || is_last_pass) break;
    if (now == kNever) now = Clock::now();
    if (!worked && now >= watchdog_.next_check()) check_daemon(now);
    is_last_pass = now >= deadline;
    if (worked || is_last_pass) {
      now = kNever;
      continue;
    }
    wait_for_event(
        lock, seen, now,
        std::min({deadline, watchdog_.next_check(), context_.stream_events().next_poll(now)}));
  }
  if (idle_threads_ == 0) beat(/*is_waiting=*/false);
  if (!reached()) return false;
  if (waiting_threads_ != 0) set_waiting_threads(waiting_threads_ & ~this_thread());
  return true;
}

template <class Condition>
bool Group::drive_in_foreground(Lock& lock, Time deadline, const Condition& reached, Time now) {
  ++waiters_;
  const bool result = drive(lock, deadline, reached, now);
  --waiters_;
  hand_off_progress();
  return result;
}

void Group::check_daemon(Time now) {
  Operation* call = collectives_.most_urgent();
  Operation* request = p2p_.most_urgent();
  const bool is_request_first =
      call == nullptr || (request != nullptr && request->deadline < call->deadline);
  watchdog_.check(now, is_request_first ? request : call);
  if (!is_idle()) print_warnings();
}

void Group::print_warnings() {
  while (const std::optional<shm::Warning> warning = daemon().take_warning()) {
    const shm::AgedCallInfo& call = warning->call;
    Operation* operation =
        is_p2p(call.op) ? p2p_.find(call.number) : collectives_.find(call.number);
    if (operation != nullptr) RankContext::warn(*operation, Duration(call.age), warning->text);
  }
}

void Group::submit(const std::shared_ptr<QueuedCall>& call, bool block) {
  if (call->timeout_ms == 0) call->timeout_ms = timeout_ms();
  call->is_awaited |= block;
  Lock lock(mutex_);
  try {
    enqueue(lock, call, block);
  } catch (...) {
    // The call stays in the queue, but its caller gets no request, and may free the hooks' context.
    if (call->hooks) call->hooks->cancel();
    throw;
  }
}

void Group::enqueue(Lock& lock, const std::shared_ptr<QueuedCall>& call, bool block) {
  collectives_.add(call);
  Time now = kNever;
  step(lock, now);
  if (collectives_.has_lane_calls() || call->early_header)
    watchdog_.check_connection(collectives_.last_post());
  if (!call->is_awaited) {
    collectives_.avoid_progress_thread(lock);
  } else if (!block && !call->rejection && idle_threads_ == 0) {
    return;
  }
  await_submitted(lock, *call, block, now);
}

Group::Attempt Group::try_fast_path(const CallArgs& args) noexcept {
  progress_.hurry_other();
  Attempt attempt{.lock = Lock(mutex_, std::try_to_lock)};
  if (!attempt.lock || !may_take_fast_path()) return attempt;
  attempt.cached = cache_.find(args, size());
  attempt.has_succeeded =
      attempt.cached != nullptr &&
      collectives_.try_fast_path(**attempt.cached, watchdog_.next_check_in_lane());
  return attempt;
}

std::shared_ptr<QueuedCall> Group::run(const CallArgs& args,
                                       std::shared_ptr<QueuedCall> (*make)(const CallArgs&, Caller),
                                       bool block, Attempt attempt) {
  Lock& lock = attempt.lock;
  std::shared_ptr<QueuedCall> call;
  if (attempt.cached != nullptr) {
    call = CallCache::take(*attempt.cached);
  } else {
    // Checking a GPU's buffers calls the driver, which may take long.
    if (lock) lock.unlock();
    call = make(args, {rank(), size()});
    if (call->timeout_ms == 0) call->timeout_ms = timeout_ms();
    call->is_awaited = true;
    lock.lock();
    attempt.has_succeeded =
        may_take_fast_path() && collectives_.try_fast_path(*call, watchdog_.next_check_in_lane());
  }
  if (!attempt.has_succeeded) {
    enqueue(lock, call, block);
    if (!block) return call;
    if (call->error) throw StatusError(*call->error);
  }
  if (const auto key = CallCache::key_of(args)) cache_.insert(*key, std::move(call));
  return nullptr;
}

void Group::recycle(const CallCache::Key& key, std::shared_ptr<QueuedCall> call) {
  const Lock lock(mutex_);
  cache_.insert(key, std::move(call));
}

Group::Attempt Group::try_fast_path(const P2pArgs& args) noexcept {
  progress_.hurry_other();
  Attempt attempt{.lock = Lock(mutex_, std::try_to_lock)};
  attempt.has_succeeded = attempt.lock && may_take_fast_path() &&
                          p2p_.try_fast_path(args, watchdog_.next_check_in_lane());
  return attempt;
}

std::shared_ptr<P2pRequest> Group::run(const P2pArgs& args, bool block, Attempt attempt) {
  Lock& lock = attempt.lock;
  // Checking a GPU's buffer calls the driver, which may take long.
  if (lock && !p2p_.has_early_send()) lock.unlock();
  std::shared_ptr<P2pRequest> request;
  Time now = kNever;
  try {
    request = make_request(args, {rank(), size()});
    // Unlike a collective, a send or a receive takes no number, so no other rank need hear that it
    // was rejected.
    if (request->rejection) throw context_.explain(*request, *request->rejection);
    if (request->timeout_ms == 0) request->timeout_ms = timeout_ms();
    request->is_awaited = block;
    if (!lock) lock = Lock(mutex_);
    now = p2p_.add(request);
  } catch (...) {
    if (lock && p2p_.has_early_send())
      context_.queues().request_abort(shm::AbortReason::kOutOfMemory);
    throw;
  }
  if (now != kNever) watchdog_.check_connection(now);
  // Looking at a channel takes its cache lines from the peer, so a burst of calls does that only
  // now and then.
  constexpr std::uint32_t kBurst = 16;
  if (!block && (needs_progress_at_once() || ++p2p_submissions_ % kBurst == 0)) step(lock, now);
  await_submitted(lock, *request, block, now);
  if (block && request->error) throw StatusError(*request->error);
  return request;
}

void Group::await_submitted(Lock& lock, const Operation& operation, bool block, Time now) {
  drive_in_foreground(
      lock, kNever, [&] { return !block || operation.done || operation.is_rejected(); }, now);
  if (operation.rejection) throw context_.explain(operation, *operation.rejection);
}

bool Group::wait(const Operation& operation, Time deadline, bool starts_timeout) {
  Lock lock(mutex_);
  if (starts_timeout) p2p_.start_timeout(operation);
  return drive_in_foreground(lock, deadline, [&] { return operation.done.load(); });
}

void Group::restart_timeout(const Operation& operation, std::int64_t new_timeout_ms) {
  Lock lock(mutex_);
  p2p_.restart_timeout(operation, new_timeout_ms != 0 ? new_timeout_ms : timeout_ms());
  drive_in_foreground(lock, Time(), [&] { return operation.done.load(); });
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
  p2p_.start_timeout(operation);
  context_.adopt(operation);
  hand_off_progress();
  return true;
}

void Group::abandon(Operation& operation) {
  {
    const Lock lock(mutex_);
    operation.is_abandoned = true;
    if (operation.done) return context_.report_if_unseen(operation);
  }
  adopt(operation);
}

void Group::check() {
  const Lock lock(mutex_);
  if (const Time now = Clock::now(); now >= watchdog_.next_check()) check_daemon(now);
  context_.errors().poll();
  if (context_.errors().group_error())
    throw roster().explain(*context_.errors().group_error(), "group " + quote(roster().name));
}

void Group::require_daemon() {
  const Lock lock(mutex_);
  if (const std::optional<StatusError> loss = watchdog_.check_heartbeat(Clock::now()))
    throw StatusError(*loss);
}

void Group::fail_for_shrinking() {
  Lock lock(mutex_);
  context_.queues().request_abort(shm::AbortReason::kShrinking);
  drive_in_foreground(lock, kNever, [this] {
    context_.errors().poll();
    return context_.errors().group_error() && is_idle();
  });
}

void Group::abort() {
  ++aborts_;
  Connection::note_abort();
  const auto has_ended = [this] { return is_idle(); };
  Lock lock(mutex_);
  context_.queues().request_abort(shm::AbortReason::kAborted);
  drive_in_foreground(lock, Clock::now() + kAbortGrace, has_ended);
  context_.errors().give_up(
      StatusError(HUDDLE_ERROR_ABORTED, concat("rank ", rank(), " aborted the group"), rank()),
      /*are_buffers_released=*/false);
  drive_in_foreground(lock, kNever, has_ended);
  if (context_.errors().has_unconfirmed()) {
    throw StatusError(
        HUDDLE_ERROR_UNCONFIRMED,
        concat("group ", quote(roster().name), " is aborted, but ", daemon().describe(),
               " does not answer, and may still use its buffers"));
  }
}

void Group::leave() {
  Lock lock(mutex_);
  const auto& pending = collectives_.pending();
  p2p_.start_all_timeouts();
  drive_in_foreground(lock, kNever, [&] {
    return p2p_.empty() && std::all_of(pending.begin(), pending.end(),
                                       [](const auto& call) { return call->is_rejected(); });
  });
  drive_in_foreground(lock, Clock::now() + kRejectionGrace, [&] { return pending.empty(); });
  lock.unlock();
  stop_progress();
  context_.stream_events().close_exports();
  daemon().leave();
}

bool Group::needs_progress() const {
  return waiters_ == 0 && !stopping_ && (needs_progress_at_once() || p2p_.has_lane_requests());
}

bool Group::needs_progress_at_once() const {
  return collectives_.has_background_work() || p2p_.has_background_work() || context_.has_adopted();
}

void Group::hand_off_progress() {
  if (collectives_.has_lane_calls()) collectives_.ring_if_urgent();
  // Those threads may have begun to wait before there was anything to watch in the lane.
  if (idle_threads_ != 0 && (collectives_.has_lane_calls() || p2p_.has_lane_requests())) {
    context_.queues().wake_own_threads();
  }
  needs_progress() ? progress_.wake(needs_progress_at_once()) : progress_.note_idle();
}

void Group::make_progress() {
  Lock lock(mutex_);
  try {
    while (!stopping_) {
      drive(lock, kNever, [this] { return !needs_progress(); });
      if (stopping_ || progress_.rest(lock)) continue;
      if (collectives_.pending().empty()) collectives_.release_memory();
      return;
    }
  } catch (const std::bad_alloc&) {
    // An exception that left this thread would end the program. Without the thread, calls still
    // progress whenever they are tested or awaited.
  }
}

void Group::stop_progress() {
  Lock lock(mutex_);
  stopping_ = true;
  if (idle_threads_ != 0) context_.queues().wake_own_threads();
  progress_.join(lock);
}

}  // namespace huddle::client
