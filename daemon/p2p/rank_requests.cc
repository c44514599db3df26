#include "daemon/p2p/rank_requests.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::kFragmentBytes;
using shm::P2pEvent;
using shm::P2pSubmit;
using Route = P2pSubmit::Route;

}  // namespace

std::span<std::byte> P2pRequest::fragment(std::uint32_t number) const {
  const std::uint64_t place = has_window() ? number % shm::kWindow : number;
  return {memory.bytes.data() + place * kFragmentBytes,
          std::min(kFragmentBytes, bytes - number * kFragmentBytes)};
}

shm::Wait::Stage RankRequests::stage_of(const P2pRequest& request, Time now) const {
  using Stage = shm::Wait::Stage;
  if (request.route() == Route::kLane) {
    if (has_stalled_in_lane(request, now)) return Stage::kAwaitsOwnBuffer;
    return request.begun ? Stage::kMoving : Stage::kUnmatched;
  }
  if (request.stager && !request.stager->may_touch_buffer()) return Stage::kAwaitsOwnGpu;
  if (!request.begun) return Stage::kUnmatched;
  const bool has_no_room = request.moved >= request.ready && request.moved < request.fragments;
  return has_no_room ? Stage::kAwaitsOwnBuffer : Stage::kMoving;
}

// A rank that runs reads its messages and does its work at once.
bool RankRequests::has_stalled_in_lane(const P2pRequest& request, Time now) const {
  const shm::ControlSegment& segment = ranks_.control_segment();
  const shm::P2pArea& area = segment.p2p_area(local_rank_);
  if (ranks_.time_of(area.polled.load(), Time(), now) > now - std::chrono::milliseconds(50)) {
    return false;
  }
  for (const auto& writer : segment.p2p_writers(local_rank_)) {
    const std::uint64_t other = writer.load() - 1;
    if (other >= ranks_.size()) break;
    const bool is_peer =
        request.peer == shm::kAnySource || ranks_.rank(other) == shm::Rank{request.peer};
    if (is_peer && segment.p2p_channel(other, local_rank_).has_unread()) return true;
  }
  return area.has_work.load() != 0;
}

std::optional<P2pSubmit> RankRequests::read() {
  // Stop reading from a rank that does not read its events, so that their backlog stays bounded.
  if (!ranks_.is_attached(local_rank_) || events_.size() > 2 * shm::kMaxP2pRequests) {
    return std::nullopt;
  }
  return ranks_.control_segment().submission_queue(local_rank_).p2p_submits.pop(submissions_read_);
}

P2pRequest* RankRequests::apply(const P2pSubmit& submission, Time now, Time& deadline) {
  if (submission.kind == P2pSubmit::Kind::kReady) {
    on_ready(submission);
    return nullptr;
  }
  // The request may have ended while a kAwait or a kWithdraw was in the queue.
  P2pRequest* request = find(submission.id);
  if (submission.kind == P2pSubmit::Kind::kWithdraw) {
    if (request != nullptr && request->may_be_in_lane()) pending_.erase(submission.id);
    return nullptr;
  }
  const bool is_await = submission.kind == P2pSubmit::Kind::kAwait;
  if (!is_await) request = &add(submission, now);
  if (request != nullptr && submission.is_awaited != 0) {
    request->submission.timeout_ms = submission.timeout_ms;
    // A longer delay than this may be a pause of the whole machine, which does not count.
    const Time earliest = now - shm::kLongestHeartbeatInterval;
    const bool is_late = !is_await && submission.route == Route::kLane;
    request->await_from(is_late ? ranks_.time_of(submission.written, earliest, now) : now);
    deadline = std::min(deadline, request->deadline);
  }
  return is_await ? nullptr : request;
}

bool RankRequests::has_valid_peer(const P2pSubmit& submission) const {
  const std::vector<shm::RankInfo>& all = ranks_.roster().ranks;
  const auto peer = static_cast<std::size_t>(submission.peer);
  const bool is_from_any =
      submission.kind == P2pSubmit::Kind::kReceive && submission.peer == shm::kAnySource;
  if (submission.route == Route::kDaemon) return is_from_any || peer < all.size();
  if (!ranks_.control_segment().has_p2p_lane()) return false;
  if (is_from_any) return submission.route == Route::kLane || submission.route == Route::kContested;
  return peer < all.size() && all[peer].node == all[index(rank())].node &&
         (submission.route == Route::kLane || submission.route == Route::kHandedOver);
}

P2pRequest& RankRequests::add(const P2pSubmit& submission, Time now) {
  const bool is_receive = submission.kind == P2pSubmit::Kind::kReceive;
  const std::size_t width = kernels::element_bytes(submission.dtype);
  const P2pRequest* const known = find(submission.id);
  if ((!is_receive && submission.kind != P2pSubmit::Kind::kSend) || !has_valid_peer(submission) ||
      width == 0 || submission.count > shm::kMaxBufferBytes / width ||
      (known != nullptr ? !known->may_be_in_lane() : pending_.size() == shm::kMaxP2pRequests)) {
    throw ranks_.blame(local_rank_, HUDDLE_ERROR_RANK_LOST, "has corrupted its shared memory");
  }

  // Exceeding the quota fails the group. If only this request were refused, the rank's next one
  // would be matched in its place.
  Charge charge = known == nullptr ? ranks_.charge_call(local_rank_) : Charge();
  P2pRequest& request = pending_[submission.id];
  if (known == nullptr) {
    const bool has_been_in_lane = submission.route != Route::kDaemon;
    request.charge = std::move(charge);
    request.stopwatch = Stopwatch(
        has_been_in_lane ? ranks_.time_of(submission.posted, ranks_.created(), now) : now);
  }
  request.submission = submission;
  request.bytes = submission.count * width;
  request.peer = submission.peer;
  request.begun = request.staged = false;
  request.stager.reset();
  ranks_.note_posted(local_rank_, request.info(), request.stopwatch.start());
  if (request.route() != Route::kLane) {
    give_buffer(request);
  } else if (submission.is_matched != 0) {
    request.begun = true;
    request.stopwatch.enter(Phase::kCopying, now);
  }
  return request;
}

void RankRequests::give_buffer(P2pRequest& request) {
  const P2pSubmit& submission = request.submission;
  request.fragments =
      static_cast<std::uint32_t>((request.bytes + kFragmentBytes - 1) / kFragmentBytes);
  RankMemory buffer = ranks_.resolve(local_rank_, submission.buffer, request.bytes);
  request.staged = buffer.is_staged() && request.bytes != 0;
  request.memory = std::move(buffer.region);
  if (buffer.gpu) {
    request.stager.emplace(ranks_.gpu(), buffer.gpu,
                           ranks_.await_stream(local_rank_, submission.event));
  }
  ranks_.count_path(local_rank_, request.stager.has_value(), submission.fallback);
  request.ready = request.has_window() ? 0 : request.fragments;
}

bool RankRequests::claim(P2pRequest& request) {
  if (request.route() != Route::kContested) return request.route() != Route::kLane;
  // If the lane has taken it, the rank is about to replace or withdraw it.
  const bool has_won = ranks_.control_segment().p2p_area(local_rank_).claim(request.submission.id);
  request.submission.route = has_won ? Route::kDaemon : Route::kLane;
  return has_won;
}

void RankRequests::on_ready(const P2pSubmit& submission) {
  // The request may have ended while this submission was in the queue.
  P2pRequest* request = find(submission.id);
  if (request == nullptr || !request->staged) return;
  if (request->memory.bytes.empty()) {
    const std::uint64_t window =
        std::min<std::uint64_t>(request->bytes, shm::kWindow * kFragmentBytes);
    request->memory = ranks_.resolve(local_rank_, submission.buffer, window).region;
  }
  if (!request->memory.bytes.empty()) {
    request->ready = std::clamp(submission.fragments, request->ready, request->fragments);
  }
}

P2pRequest* RankRequests::find(std::uint64_t id) {
  const auto found = pending_.find(id);
  return found == pending_.end() ? nullptr : &found->second;
}

const P2pRequest* RankRequests::oldest() const {
  const auto found = std::ranges::min_element(
      pending_, {}, [](const auto& it) { return it.second.stopwatch.start(); });
  return found == pending_.end() ? nullptr : &found->second;
}

std::vector<shm::Wait> RankRequests::longest_waits(std::size_t most, Time now) const {
  std::vector<const P2pRequest*> awaited;
  for (const auto& [id, request] : pending_) {
    if (request.awaited_since != kNever) awaited.push_back(&request);
  }
  const auto end = awaited.begin() + static_cast<std::ptrdiff_t>(std::min(most, awaited.size()));
  std::ranges::partial_sort(awaited, end, {}, [](const P2pRequest* it) {
    return std::pair(it->awaited_since, it->submission.id);
  });
  std::vector<shm::Wait> waits;
  for (const P2pRequest* request : std::span(awaited.begin(), end)) {
    waits.push_back(
        {{request->info(), (now - request->awaited_since).count()}, stage_of(*request, now)});
  }
  return waits;
}

void RankRequests::record(P2pRequest& request, huddle_status status) {
  shm::TraceEntry entry{request.info()};
  request.stopwatch.stop(entry);
  entry.status = status;
  entry.rank = static_cast<std::int32_t>(rank());
  const bool was_awaited = request.awaited_since != kNever;
  if (was_awaited) {
    const std::int64_t since = request.awaited_since.time_since_epoch().count();
    entry.cost = std::max<std::int64_t>(entry.start + entry.duration - since, 0);
  }
  ranks_.record_p2p(local_rank_, entry, was_awaited);
}

void RankRequests::report(P2pRequest& request) {
  if (!std::exchange(request.begun, true)) {
    const auto& ranks = ranks_.roster().ranks;
    const bool is_same_node =
        ranks[index(shm::Rank{request.peer})].node == ranks[index(rank())].node;
    request.stopwatch.enter(is_same_node ? Phase::kCopying : Phase::kNetwork);
  }
  // A progress event supersedes the one before it, so they do not pile up for a rank that is not
  // reading them.
  if (!request.staged || request.moved == request.fragments) return;
  if (!events_.empty() && events_.back().id == request.submission.id) events_.pop_back();
  events_.push_back(
      {P2pEvent::Kind::kProgress, request.moved, request.submission.id, request.peer});
}

void RankRequests::finish(P2pRequest& request, P2pEvent::Kind how) {
  record(request, how == P2pEvent::Kind::kDone ? HUDDLE_OK : HUDDLE_ERROR_RANK_LOST);
  events_.push_back({how, request.moved, request.submission.id, request.peer});
  pending_.erase(events_.back().id);
}

void RankRequests::publish_remote_sends(bool has_any) {
  if (std::exchange(has_remote_sends_, has_any) == has_any) return;
  const shm::ControlSegment& segment = ranks_.control_segment();
  if (segment.has_p2p_lane()) segment.p2p_area(local_rank_).has_remote_sends = has_any ? 1 : 0;
}

bool RankRequests::flush() {
  const std::size_t before = events_.size();
  auto& queue = ranks_.control_segment().submission_queue(local_rank_).p2p_events;
  while (!events_.empty() && queue.push(events_written_, events_.front())) events_.pop_front();
  return events_.size() != before;
}

void RankRequests::abandon(huddle_status status) {
  for (auto& [id, request] : pending_) record(request, status);
  pending_.clear();
}

}  // namespace huddle::daemon
