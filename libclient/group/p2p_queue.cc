#include "libclient/group/p2p_queue.h"

#include <set>

#include "kernels/copy.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {
namespace {

using shm::P2pEvent;
using shm::P2pSubmit;

/// A small private buffer gets an eager buffer as soon as it is submitted, if one is free. It then
/// need not wait for the daemon to ask for a staging window.
constexpr std::size_t kEagerBytes = 16 << 10;
constexpr std::size_t kEagerBuffers = 64;
constexpr std::size_t kMaxFreeWindows = 2;

}  // namespace

std::string P2pRequest::title() const {
  if (is_send) return concat("send to rank ", peer);
  return peer == shm::kAnySource ? "recv from any rank" : concat("recv from rank ", peer);
}

void P2pQueue::add(const std::shared_ptr<P2pRequest>& added) {
  P2pRequest& request = *added;
  if (pending_.size() == shm::kMaxP2pRequests) {
    throw context_.explain(
        request, StatusError(HUDDLE_ERROR_QUOTA,
                             concat("rank ", context_.rank(), " already has ", shm::kMaxP2pRequests,
                                    " sends and receives pending, which is the limit"),
                             context_.rank()));
  }
  if (errors().group_error()) return context_.finish(request, errors().group_error());

  try {
    context_.stream_events().record(request, request.buffer, {});
  } catch (const StatusError& mistake) {
    request.reject(mistake, context_.rank());
    throw context_.explain(request, *request.rejection);
  }
  if (request.buffer.staged() && !request.buffer.device && request.buffer.bytes <= kEagerBytes) {
    take_eager_buffer(request);
  }
  request.id = ++last_id_;
  pending_.emplace(request.id, added);
  if (request.stream_event == nullptr && held_.empty()) return enqueue(request);
  held_.push_back(&request);
}

P2pRequest* P2pQueue::find_pending(const Operation& operation) const {
  const auto* request = dynamic_cast<const P2pRequest*>(&operation);
  return request != nullptr && !request->done ? pending_.at(request->id).get() : nullptr;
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
  for (const auto& [id, request] : pending_) start_timeout(*request);
}

void P2pQueue::start_timeout(P2pRequest& request) {
  if (std::exchange(request.is_awaited, true) || !request.is_admitted) return;
  request.deadline = deadline_after(Clock::now(), request.timeout_ms);
  unposted_.push_back({.kind = P2pSubmit::Kind::kAwait,
                       .id = request.id,
                       .timeout_ms = request.timeout_ms,
                       .is_awaited = 1});
}

void P2pQueue::admit_held() {
  // Order affects matching only among requests of the same direction and tag, so others may
  // overtake.
  std::set<std::pair<bool, std::int64_t>> blocked;
  for (auto it = held_.begin(); it != held_.end();) {
    P2pRequest& request = **it;
    try {
      if (blocked.contains({request.is_send, request.tag}) ||
          !context_.stream_events().admit(request, {&request.buffer})) {
        blocked.emplace(request.is_send, request.tag);
        ++it;
        continue;
      }
    } catch (const StatusError&) {
      // The whole group must fail, or the next send would be matched in place of this one.
      return queues().request_abort(shm::AbortReason::kGpuFailed);
    }
    it = held_.erase(it);
    enqueue(request);
  }
}

void P2pQueue::enqueue(P2pRequest& request) {
  request.is_admitted = true;
  if (request.is_awaited) request.deadline = deadline_after(Clock::now(), request.timeout_ms);
  staged_requests_ += request.buffer.staged() ? 1 : 0;
  unposted_.push_back(
      {.kind = request.is_send ? P2pSubmit::Kind::kSend : P2pSubmit::Kind::kReceive,
       .id = request.id,
       .buffer = context_.refer_to(request.is_eager ? request.bounce : request.buffer),
       .peer = request.peer,
       .dtype = request.dtype,
       .count = request.count,
       .tag = request.tag,
       .timeout_ms = request.timeout_ms,
       .event = request.event,
       .fallback = request.fallback,
       .is_awaited = request.is_awaited});
}

void P2pQueue::take_eager_buffer(P2pRequest& request) {
  if (!has_eager_buffers_) {
    const Buffer all = Buffer::shared(kEagerBuffers * kEagerBytes);
    for (std::size_t i = 0; i < kEagerBuffers; ++i) {
      free_eager_buffers_.push_back({all.data + i * kEagerBytes, kEagerBytes, all.allocation});
    }
    has_eager_buffers_ = true;
  }
  if (free_eager_buffers_.empty()) return;
  request.bounce = std::move(free_eager_buffers_.back());
  free_eager_buffers_.pop_back();
  request.is_eager = true;
  if (request.is_send)
    kernels::copy(request.bounce.data, request.buffer.data, request.buffer.bytes);
}

bool P2pQueue::step(Lock& lock) {
  if (pending_.empty()) return false;
  const bool failed = errors().group_error().has_value();
  bool worked = read_events();

  if (!copying_.empty()) {
    const auto found = pending_.find(copying_.front());
    copying_.pop_front();
    if (found != pending_.end()) copy_fragment(*found->second, lock);
    worked = true;
  }
  if (failed) return worked || fail_pending();
  return post() || worked;
}

bool P2pQueue::post() {
  if (!held_.empty() && !errors().group_error()) admit_held();
  const std::size_t before = unposted_.size();
  while (!unposted_.empty() && !errors().group_error() &&
         queues().submissions().p2p_submits.push(submits_written_, unposted_.front())) {
    unposted_.pop_front();
  }
  if (unposted_.size() != before) queues().ring();
  return unposted_.size() != before;
}

bool P2pQueue::read_events() {
  const std::uint64_t before = events_read_;
  while (const auto event = queues().submissions().p2p_events.pop(events_read_)) {
    const auto found = pending_.find(event->id);
    if (found == pending_.end() || !found->second->is_admitted) continue;
    P2pRequest& request = *found->second;
    if (event->kind == P2pEvent::Kind::kPeerLeft) {
      finish(request,
             event->peer == shm::kAnySource
                 ? StatusError(HUDDLE_ERROR_RANK_LOST, "every other rank has left the group")
                 : context_.roster().blame({shm::Rank{event->peer}}, HUDDLE_ERROR_RANK_LOST,
                                           "has left the group"));
      continue;
    }
    request.moved = event->fragments;
    request.is_daemon_done = event->kind == P2pEvent::Kind::kDone;
    if (!request.is_send) request.peer = event->peer;
    if (request.is_daemon_done && (request.is_send || !request.buffer.staged())) {
      finish(request, std::nullopt);
    } else if (!std::exchange(request.is_queued_for_copy, true)) {
      copying_.push_back(request.id);
    }
  }
  // The daemon may have more events, which did not fit in the ring.
  if (events_read_ != before && !pending_.empty()) queues().ring();
  return events_read_ != before;
}

void P2pQueue::copy_fragment(P2pRequest& request, Lock& lock) {
  if (request.bounce.bytes == 0 && !free_windows_.empty()) {
    request.bounce = std::move(free_windows_.back());
    free_windows_.pop_back();
  } else if (request.bounce.bytes == 0) {
    try {
      request.bounce = Buffer::shared(shm::FragmentWindow::kBytes);
    } catch (const StatusError& error) {
      // The other rank has begun too, and only a failure of the group can release it.
      queues().request_abort(shm::AbortReason::kOutOfMemory);
      return finish(request, error);
    }
  }

  const shm::FragmentWindow window(request.buffer.bytes, request.is_send);
  const std::uint32_t limit = window.copy_limit(request.moved);
  if (request.copied < limit) {
    const shm::FragmentWindow::Fragment fragment = window.fragment(request.copied);
    std::byte* own = request.buffer.data + fragment.buffer_offset;
    std::byte* shared = request.bounce.data + fragment.window_offset;
    const auto error = context_.copy_unlocked(lock, [&] {
      copy_for(request, request.buffer, request.is_send ? shared : own,
               request.is_send ? own : shared, fragment.bytes);
    });
    // The failed copy has aborted the group, and the request will end when the group does.
    if (error) return;
    ++request.copied;
  }
  if (request.is_daemon_done && request.copied == window.fragments())
    return finish(request, std::nullopt);

  const std::uint32_t ready = window.move_limit(request.copied);
  if (!request.is_eager && ready > request.announced) {
    unposted_.push_back({.kind = P2pSubmit::Kind::kReady,
                         .fragments = request.announced = ready,
                         .id = request.id,
                         .buffer = context_.refer_to(request.bounce)});
  }
  request.is_queued_for_copy = request.copied < limit;
  if (request.is_queued_for_copy) copying_.push_back(request.id);
}

void P2pQueue::finish(P2pRequest& request, const std::optional<StatusError>& error) {
  const auto owner = pending_.extract(request.id);
  staged_requests_ -= request.is_admitted && request.buffer.staged() ? 1 : 0;
  if (!errors().are_buffers_released()) {
    quarantine(request.bounce.allocation);
  } else if (request.is_eager) {
    free_eager_buffers_.push_back(std::move(request.bounce));
  } else if (request.bounce.bytes != 0 && free_windows_.size() < kMaxFreeWindows) {
    free_windows_.push_back(std::move(request.bounce));
  }
  request.buffer = request.bounce = {};
  if (!error && request.sender != nullptr) *request.sender = request.peer;
  context_.finish(request, error);
}

bool P2pQueue::fail_pending() {
  unposted_.clear();
  held_.clear();
  const bool any = !pending_.empty();
  while (!pending_.empty()) {
    P2pRequest& request = *pending_.begin()->second;
    finish(request, request.is_admitted
                        ? errors().mark_if_unconfirmed(*errors().group_error(), {&request.buffer})
                        : *errors().group_error());
  }
  return any;
}

Operation* P2pQueue::most_urgent() const {
  Operation* urgent = nullptr;
  for (const auto& [id, request] : pending_) {
    if (!request->is_awaited) continue;
    if (urgent == nullptr || request->deadline < urgent->deadline) urgent = request.get();
  }
  return urgent;
}

}  // namespace huddle::client
