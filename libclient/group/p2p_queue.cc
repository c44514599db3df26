#include "libclient/group/p2p_queue.h"

#include "kernels/types.h"
#include "libclient/call/arguments.h"
#include "libclient/lane/p2p_log.h"

namespace huddle::client {
namespace {

using shm::P2pEvent;
using shm::P2pSubmit;
using Route = P2pRequest::Route;

/// A rank that never sleeps reports a request in the lane once it is this old.
constexpr std::chrono::milliseconds kReportAfter{10};
constexpr Time kLatest = kNever - Duration(1);

}  // namespace

// Adding requests.

bool P2pQueue::try_fast_path(const P2pArgs& args, Time latest_start) noexcept {
  const std::size_t width = kernels::element_bytes(args.dtype);
  const std::size_t bytes = args.count * width;
  const bool is_healthy =
      queues().completions().group_failed.load() == 0 && !errors().group_error();
  if (!is_healthy || !unposted_.empty() || !are_plain(args.options) || width == 0 ||
      args.count > shm::kMaxBufferBytes ||
      !checked_[args.is_send ? 1 : 0].is_host_memory(args.data, bytes, CheckedRange::epoch()) ||
      !lane_.try_fast_path(args, bytes, latest_start)) {
    return false;
  }
  if (args.sender != nullptr) *args.sender = args.peer;
  return true;
}

Time P2pQueue::add(const std::shared_ptr<P2pRequest>& added) {
  P2pRequest& request = *added;
  if (table_.size() == shm::kMaxP2pRequests) {
    throw context_.explain(
        request, StatusError(HUDDLE_ERROR_QUOTA,
                             concat("rank ", context_.rank(), " already has ", shm::kMaxP2pRequests,
                                    " sends and receives pending, which is the limit"),
                             context_.rank()));
  }
  errors().poll();
  if (errors().group_error()) {
    context_.finish(request, errors().group_error());
    return kNever;
  }

  try {
    if (request.buffer.device) context_.stream_events().record(request, request.buffer, {});
  } catch (const StatusError& mistake) {
    request.reject(mistake, context_.rank());
    throw context_.explain(request, *request.rejection);
  }
  table_.add(added);
  if (request.stream_event != nullptr || !held_.empty() || offer_to_daemon(request)) {
    held_.push_back(&request);
    return kNever;
  }
  route(request);
  return request.route == Route::kDaemon ? kNever : request.posted_at;
}

void P2pQueue::admit_held() {
  // Order affects matching only among requests of the same direction and tag, so others may
  // overtake.
  std::set<std::pair<bool, std::int64_t>> blocked;
  for (auto it = held_.begin(); it != held_.end();) {
    P2pRequest& request = **it;
    try {
      if (request.lane.awaits_answer || blocked.contains({request.is_send, request.tag}) ||
          (!request.is_admitted && (!context_.stream_events().admit(request, {&request.buffer}) ||
                                    offer_to_daemon(request)))) {
        blocked.emplace(request.is_send, request.tag);
        ++it;
        continue;
      }
    } catch (const StatusError&) {
      // The whole group must fail, or the next send would be matched in place of this one.
      return queues().request_abort(shm::AbortReason::kGpuFailed);
    }
    it = held_.erase(it);
    route(request);
  }
}

bool P2pQueue::is_contested(const P2pRequest& request) {
  return request.peer == shm::kAnySource && context_.roster().nodes.size() > 1 &&
         !departed_.contains(shm::kAnySource) && lane_.reaches(request.peer);
}

void P2pQueue::contest(P2pRequest& receive) {
  own_area().claims[shm::request_slot(receive.id)] = receive.id;
  submit(receive, Route::kContested);
}

// The lane finds its sends sooner, so it would starve those of other nodes. While the daemon holds
// some, it has the first look at a share of the receives, which is that of its ranks in the group.
bool P2pQueue::offer_to_daemon(P2pRequest& request) {
  if (!is_contested(request) || own_area().has_remote_sends.load() == 0) return false;
  const std::size_t ranks = context_.roster().ranks.size();
  daemon_turns_ += ranks - queues().local_ranks();
  if (daemon_turns_ < ranks - 1) return false;
  daemon_turns_ -= ranks - 1;
  request.is_admitted = request.lane.awaits_answer = true;
  request.posted_at = Clock::now();
  contest(request);
  return true;
}

void P2pQueue::route(P2pRequest& request) {
  request.is_admitted = true;
  if (lane_.reaches(request.peer)) return add_to_lane(request);
  submit(request, Route::kDaemon);
}

void P2pQueue::add_to_lane(P2pRequest& request) {
  lane_.set_now(kNever);
  if (request.route == Route::kContested) {
    request.lane.is_posted_for_any = true;
    lane_.add(request);
    if (request.is_awaited) request.awaited_at = request.posted_at;
    return;
  }
  request.route = Route::kLane;
  request.deadline = kNever;
  if (request.peer != shm::kAnySource && departed_.contains(request.peer)) {
    request.posted_at = request.awaited_at = lane_.now();
    return fail_in_lane(request, departure_of(request.peer));
  }
  lane_.add(request);
  if (request.is_awaited) request.awaited_at = request.posted_at;
  if (is_contested(request)) {
    request.lane.is_posted_for_any = true;
    return contest(request);
  }
  has_new_any_source_ |= request.peer == shm::kAnySource;
  schedule_report(request);
}

// Timeouts.

P2pRequest* P2pQueue::find_pending(const Operation& operation) const {
  const auto* request = dynamic_cast<const P2pRequest*>(&operation);
  return request != nullptr && !request->done ? table_.find(request->id) : nullptr;
}

void P2pQueue::start_timeout(const Operation& operation) {
  if (P2pRequest* request = find_pending(operation)) start_timeout(*request);
}

void P2pQueue::restart_timeout(const Operation& operation, std::int64_t timeout_ms) {
  P2pRequest* request = find_pending(operation);
  if (request == nullptr) return;
  request->timeout_ms = timeout_ms;
  request->is_awaited = false;
  start_timeout(*request);
}

void P2pQueue::start_all_timeouts() {
  table_.for_each([this](P2pRequest& request) { start_timeout(request); });
}

void P2pQueue::start_timeout(P2pRequest& request) {
  if (std::exchange(request.is_awaited, true) || !request.is_admitted) return;
  request.awaited_at = Clock::now();
  if (request.route == Route::kLane) {
    request.deadline = kNever;
    return schedule_report(request);
  }
  request.deadline = deadline_after(request.awaited_at, request.timeout_ms);
  send_to_daemon({.kind = P2pSubmit::Kind::kAwait,
                  .id = request.id,
                  .timeout_ms = request.timeout_ms,
                  .is_awaited = 1});
}

Operation* P2pQueue::most_urgent() const {
  Operation* urgent = nullptr;
  table_.for_each([&](P2pRequest& request) {
    if (request.is_awaited && (urgent == nullptr || request.deadline < urgent->deadline)) {
      urgent = &request;
    }
  });
  return urgent;
}

Operation* P2pQueue::find(std::uint64_t number) const {
  Operation* found = nullptr;
  table_.for_each([&](P2pRequest& request) {
    if (shm::request_number(request.id) == number) found = &request;
  });
  return found;
}

// Telling the daemon.

P2pSubmit P2pQueue::describe(P2pRequest& request) const {
  P2pSubmit submission{.kind = request.is_send ? P2pSubmit::Kind::kSend : P2pSubmit::Kind::kReceive,
                       .id = request.id,
                       .peer = request.peer,
                       .dtype = request.dtype,
                       .count = request.count,
                       .tag = request.tag,
                       .timeout_ms = request.timeout_ms,
                       .route = request.route,
                       .is_matched = request.lane.is_matched,
                       .wants_answer = request.lane.awaits_answer,
                       .send = request.lane.send};
  const bool starts_timeout = request.is_awaited && request.deadline == kNever;
  if (request.route == Route::kDaemon && !starts_timeout) return submission;
  // The timeout runs from now. Were it to run from the wait, a job that was suspended in between
  // would time out as it resumed.
  const Time now = Clock::now();
  submission.posted = queues().to_shared_clock(request.posted_at);
  submission.written = queues().to_shared_clock(now);
  submission.is_awaited = starts_timeout;
  // A timeout that never ends must not seem to be one that has not started.
  if (starts_timeout) request.deadline = std::min(deadline_after(now, request.timeout_ms), kLatest);
  return submission;
}

void P2pQueue::submit(P2pRequest& request, Route route) {
  request.route = route;
  if (route == Route::kDaemon) request.deadline = kNever;
  P2pSubmit submission = describe(request);
  submission.buffer = context_.refer_to(stager_.add(request));
  submission.event = request.event;
  submission.fallback = request.fallback;
  send_to_daemon(submission);
}

void P2pQueue::send_to_daemon(const P2pSubmit& submission) {
  unposted_.push_back(submission);
  must_ring_ = true;
}

void P2pQueue::schedule_report(P2pRequest& request) {
  if (!std::exchange(request.is_report_due, true)) unreported_.push_back(request.id);
}

void P2pQueue::report_lane_requests(Time made_by) {
  for (; !unreported_.empty(); unreported_.pop_front()) {
    P2pRequest* request = table_.find(unreported_.front());
    if (request == nullptr || request->route != Route::kLane) continue;
    // Reports do not pile up for a daemon that is not reading them.
    if (request->posted_at > made_by || !unposted_.empty()) return;
    request->is_reported = true;
    request->is_report_due = false;
    unposted_.push_back(describe(*request));
    // The daemon would otherwise find it at its next heartbeat, which is too late for a short
    // timeout.
    must_ring_ |= request->is_awaited && request->timeout_ms >= 0 &&
                  request->timeout_ms < 4 * shm::kLongestHeartbeatInterval.count();
    write_submissions();
  }
}

void P2pQueue::withdraw(const P2pRequest& request) {
  unposted_.push_back({.kind = P2pSubmit::Kind::kWithdraw, .id = request.id});
}

bool P2pQueue::post() {
  if (!held_.empty() && !errors().group_error()) admit_held();
  return !unposted_.empty() && write_submissions();
}

bool P2pQueue::write_submissions() {
  if (errors().group_error()) unposted_.clear();
  shm::Queue<P2pSubmit>& ring = queues().submissions().p2p_submits;
  const std::uint64_t before = submits_written_;
  while (!unposted_.empty() && ring.push(submits_written_, unposted_.front()))
    unposted_.pop_front();
  if (submits_written_ == before) return false;
  constexpr std::uint64_t kBatch = shm::Queue<P2pSubmit>::kCapacity / 2;
  if (must_ring_ || submits_written_ / kBatch != before / kBatch) queues().ring();
  must_ring_ &= !unposted_.empty();
  return true;
}

// What the lane tells of its requests.

bool P2pQueue::claim(P2pRequest& receive) {
  if (receive.route != Route::kContested) return true;
  receive.lane.is_posted_for_any = false;
  if (!own_area().claim(receive.id)) return false;
  stager_.release(receive);
  receive.route = Route::kLane;
  receive.is_reported = true;
  return true;
}

void P2pQueue::on_done(P2pRequest& request, Duration copying) {
  record_p2p(queues(), request, HUDDLE_OK, lane_.now(), copying);
  if (request.is_reported) withdraw(request);
  finish(request, std::nullopt);
}

void P2pQueue::hand_over(P2pRequest& request) { submit(request, Route::kHandedOver); }

// Progress.

bool P2pQueue::step(Lock& lock, Time& now) {
  if (table_.empty()) return post();
  const bool failed = errors().group_error().has_value();
  bool worked = read_events();
  if (stager_.has_turns()) {
    if (P2pRequest* request = table_.find(stager_.take_turn())) copy_fragment(*request, lock);
    now = kNever;
    worked = true;
  }
  if (failed) return worked || fail_pending();

  if (lane_.is_busy()) {
    lane_.set_now(now);
    const bool has_moved = lane_.step(lock);
    now = lane_.now();
    if (!has_moved && has_new_any_source_) fail_receives_from_any();
    report_lane_requests(now - kReportAfter);
    worked |= has_moved || table_.empty();
  }
  return post() || worked;
}

bool P2pQueue::read_events() {
  const std::uint64_t before = events_read_;
  while (const auto event = queues().submissions().p2p_events.pop(events_read_)) {
    if (event->kind == P2pEvent::Kind::kDeparture) {
      on_departure(event->peer);
    } else if (P2pRequest* request = table_.find(event->id); request && request->is_at_daemon()) {
      on_event(*request, *event);
    }
  }
  // The daemon may have more events, which did not fit in the ring.
  if (events_read_ != before && !table_.empty()) queues().ring();
  return events_read_ != before;
}

void P2pQueue::on_event(P2pRequest& request, const P2pEvent& event) {
  if (event.kind == P2pEvent::Kind::kAnswer) {
    request.lane.awaits_answer = false;
    return;
  }
  // The daemon has claimed it, perhaps before the lane has had it.
  if (request.route == Route::kContested) held_.remove(&request);
  if (std::exchange(request.lane.is_posted_for_any, false)) lane_.forget_any_source(request);
  if (event.kind == P2pEvent::Kind::kPeerLeft) return finish(request, departure_of(event.peer));
  request.daemon.moved = event.fragments;
  request.daemon.is_done = event.kind == P2pEvent::Kind::kDone;
  if (!request.is_send) request.peer = event.peer;
  if (request.daemon.is_done && (request.is_send || !request.buffer.staged())) {
    return finish(request, std::nullopt);
  }
  stager_.on_progress(request);
}

void P2pQueue::copy_fragment(P2pRequest& request, Lock& lock) {
  const P2pStager::Outcome outcome = stager_.copy_fragment(request, lock);
  if (outcome.ready) send_to_daemon(*outcome.ready);
  if (outcome.has_ended) finish(request, outcome.error);
}

// Ending requests.

StatusError P2pQueue::departure_of(std::int32_t peer) const {
  if (peer == shm::kAnySource) {
    return {HUDDLE_ERROR_RANK_LOST, "every other rank has left the group"};
  }
  return context_.roster().blame({shm::Rank{peer}}, HUDDLE_ERROR_RANK_LOST, "has left the group");
}

void P2pQueue::on_departure(std::int32_t peer) {
  if (!lane_.reaches(peer)) return;
  departed_.insert(peer);
  if (peer == shm::kAnySource) {
    has_new_any_source_ = true;
    return;
  }
  lane_.set_now(kNever);
  lane_.close(peer);
  table_.for_each([&](P2pRequest& request) {
    if (request.route == Route::kLane && request.peer == peer) {
      fail_in_lane(request, departure_of(peer));
    }
  });
}

// The lane has had its chance to match these with what the rank has sent to itself.
void P2pQueue::fail_receives_from_any() {
  has_new_any_source_ = false;
  if (!departed_.contains(shm::kAnySource)) return;
  table_.for_each([&](P2pRequest& request) {
    if (request.route != Route::kLane || request.peer != shm::kAnySource) return;
    lane_.forget_any_source(request);
    fail_in_lane(request, departure_of(shm::kAnySource));
  });
}

void P2pQueue::fail_in_lane(P2pRequest& request, const StatusError& error) {
  record_p2p(queues(), request, error.status, lane_.now(), {});
  if (request.is_reported) withdraw(request);
  finish(request, error);
}

void P2pQueue::finish(P2pRequest& request, const std::optional<StatusError>& error) {
  const std::shared_ptr<P2pRequest> owner = table_.take(request);
  if (request.is_at_daemon()) stager_.release(request);
  request.buffer.allocation.reset();
  request.buffer.device.reset();
  if (!error && request.sender != nullptr) *request.sender = request.peer;
  context_.finish(request, error);
}

bool P2pQueue::fail_pending() {
  const bool any = !table_.empty();
  held_.clear();
  lane_.set_now(kNever);
  lane_.close(shm::kAnySource);
  const StatusError error = *errors().group_error();
  table_.for_each([&](P2pRequest& request) {
    if (request.is_at_daemon()) {
      return finish(request, errors().mark_if_unconfirmed(error, {&request.buffer}));
    }
    // The daemon has recorded the failure of those that it knew of.
    request.is_admitted && !request.is_reported ? fail_in_lane(request, error)
                                                : finish(request, error);
  });
  unposted_.clear();
  unreported_.clear();
  return any;
}

}  // namespace huddle::client
