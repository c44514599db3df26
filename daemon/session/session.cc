#include "daemon/session/session.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <huddle/huddle.h>

#include "daemon/call/host_reason.h"

namespace huddle::daemon {
namespace {

using shm::kQueueDepth;

GroupLayout layout_of(const shm::Roster& roster, Node self, const Share& share) {
  std::vector<Node> nodes;
  nodes.reserve(roster.ranks.size());
  for (const shm::RankInfo& rank : roster.ranks) nodes.push_back(rank.node);
  return {Placement(std::move(nodes)),
          self,
          roster.rules,
          (roster.flags & HUDDLE_JOIN_WIDE_PARTIALS) != 0,
          share,
          (roster.flags & HUDDLE_JOIN_NARROW_PARTIALS) != 0};
}

bool is_p2p_frame(const FrameHeader& header) {
  return header.kind == FrameKind::kP2pMessage || header.kind == FrameKind::kFragment;
}

}  // namespace

Session::Session(const Services& services, const shm::Roster& roster, Node self,
                 const std::vector<Member*>& members, Account& account, const Share& share,
                 Routes& routes, GroupStats& stats, const std::function<void()>& wake)
    : metrics_(services.metrics),
      stats_(stats),
      layout_(layout_of(roster, self, share)),
      gpu_(account, wake),
      local_ranks_(roster, layout_, members, account, services.hardware, gpu_, metrics_, stats),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create a doorbell"),
      // The doorbell is edge-triggered and never read. Ranks share the descriptor, and could make a
      // read block.
      doorbell_watch_(services.loop, doorbell_.get(), EPOLLIN | EPOLLET,
                      [wake](std::uint32_t) { wake(); }),
      frame_matcher_(routes, local_ranks_.account()) {
  reader_.emplace(local_ranks_, stats_, metrics_);
  engine_.emplace(layout_, frame_matcher_, services.workers, services.scratch);
  p2p_.emplace(layout_, local_ranks_, routes);
  doorbell().arm();
}

void Session::hand_out_control_segment(const Token& group, Timeouts::Milliseconds peer_timeout) {
  local_ranks_.hand_out_control_segment(group, static_cast<std::uint32_t>(peer_timeout.count()),
                                        doorbell_.get());
}

void Session::on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) {
  if (!is_p2p_frame(header)) return frame_matcher_.on_frame(from, header, std::move(payload));
  if (p2p_) p2p_->on_frame(from, header, std::move(payload));
}

void Session::measure_window() {
  if (!engine_) return;
  engine_->window().measure();
  engine_->window().narrow();
  publish_window();
}

void Session::publish_window() {
  const std::uint32_t window = engine_->window().widest();
  if (layout_.placement.nodes() == 1 || std::exchange(window_, window) == window) return;
  control_segment().completion_queue().window.store(window, std::memory_order_relaxed);
}

bool Session::advance(Time now, std::uint64_t limit) {
  const bool published = publish_errors();
  if (!p2p_) return count_failed_calls() || published;
  // A rank that has aborted may be refilling its buffers. The first check keeps the daemon from
  // touching them. The second, after the last read, keeps it from reporting a result that was built
  // from them.
  const auto check_for_abort = [this] {
    if (!has_aborted_rank()) return;
    if (const auto reason = local_ranks_.find_aborted_rank()) throw StatusError(*reason);
  };
  check_for_abort();
  if (gpu_.failure()) {
    throw local_ranks_.roster().blame(layout_.own_ranks(), HUDDLE_ERROR_DEVICE,
                                      "cannot go on: " + *gpu_.failure());
  }
  bool worked = engine_ ? advance_collectives(now) : count_failed_calls();
  worked |= p2p_->advance(now, new_deadline_);
  if (worked) check_for_abort();

  p2p_->publish(/*to_ranks=*/!is_releasing_buffers());
  if (engine_ && publish_collectives(limit)) {
    last_advance_ = now;
    worked = true;
  }
  return local_ranks_.wake_ranks() || worked || published;
}

void Session::wake_all_ranks() {
  local_ranks_.note_news_for_all();
  local_ranks_.wake_ranks();
}

bool Session::advance_collectives(Time now) {
  follow_lane();
  bool has_news = reader_->read(completed_, now, new_deadline_);
  follow_lane();
  if (draining_since_ != kNever) {
    // A rank withdraws a send or receive that has ended in the lane before it posts its next call,
    // so reading in this order never begins a call that came after the last pending one.
    has_news |= p2p_->advance(now, new_deadline_);
    if (has_drained()) return has_news;
  }
  while (auto call = reader_->take()) engine_->submit(std::move(call));
  const bool worked = engine_->advance();
  if (worked) last_advance_ = now;
  return worked || has_news;
}

// This does not count as work. Otherwise the daemon would stay awake and take a CPU from the ranks.
void Session::follow_lane() {
  if (!has_lane()) return;
  const std::uint64_t calls = reader_->follow_lane(completed_);
  if (calls == 0) return;
  shm::CompletionQueue& completion_queue = control_segment().completion_queue();
  completion_queue.completed.store(completed_ += calls, std::memory_order_release);
  progress_ = shm::CompletionQueue::progress_of(completed_, 0);
  completion_queue.progress.store(progress_, std::memory_order_release);
  publish_recorded();
  wake_all_ranks();
}

bool Session::publish_recorded() {
  const std::uint64_t recorded = completed_ - reader_->lane_accounting().backlog();
  if (std::exchange(recorded_, recorded) == recorded) return false;
  control_segment().completion_queue().recorded.store(recorded, std::memory_order_release);
  return true;
}

void Session::record_lane_calls() {
  if (reader_ && has_lane()) {
    follow_lane();
    reader_->lane_accounting().flush();
    if (publish_recorded()) wake_all_ranks();
  }
  p2p_accounting_.catch_up();
}

bool Session::publish_collectives(std::uint64_t limit) {
  shm::CompletionQueue& completion_queue = control_segment().completion_queue();
  while (completed_ < limit) {
    const std::unique_ptr<NodeCall> call = engine_->take_finished();
    if (!call) break;
    complete(*call);
    publish_window();
    completion_queue.completed.store(++completed_, std::memory_order_release);
    publish_recorded();
    local_ranks_.note_news_for_all();
  }
  const std::uint64_t progress =
      shm::CompletionQueue::progress_of(completed_, engine_->finished_slices());
  const std::uint64_t before = std::exchange(progress_, progress);
  if (before == progress) return false;
  completion_queue.progress.store(progress, std::memory_order_release);
  // A finished slice concerns only the ranks that stage it.
  const NodeCall* oldest = engine_->oldest();
  for (std::size_t i = 0; oldest != nullptr && i < oldest->buffers.size(); ++i) {
    if (oldest->buffers[i].staged_slices > static_cast<std::uint32_t>(before))
      local_ranks_.note_news(i);
  }
  return true;
}

void Session::record(NodeCall& call, huddle_status status) {
  shm::TraceEntry entry{
      {.op = op_of(call.signature.collective), .number = call.number, .bytes = call.bytes}};
  call.stopwatch.stop(entry);
  entry.status = status;
  if (layout_.placement.nodes() > 1) entry.algorithm = call.choice.algorithm;

  const Arrivals& arrivals = call.summary.arrivals;
  const Time start = call.stopwatch.start();
  const Time first = std::min(std::max(arrivals.first(), stats_.created()), start);
  const Time last = std::clamp(arrivals.last(), start, start + Duration(entry.duration));
  entry.rank = static_cast<std::int32_t>(arrivals.last_rank());
  for (std::size_t local_rank = 0; local_rank < call.buffers.size(); ++local_rank) {
    stats_.add_lateness(local_rank, first, call.buffers[local_rank].posted);
  }
  if ((last - first).count() >= shm::TraceEntry::kLeastLateness) {
    entry.held_up = local_ranks_.take_time_held_up(entry.rank);
  }
  stats_.complete(entry, first, std::clamp(arrivals.second_last(), first, last), last);
  if (is_valid(call.signature.collective)) metrics_.record(entry);
}

void Session::complete(NodeCall& call) {
  const auto rejection = call.summary.fault();
  const huddle_status status = rejection ? rejection->status : HUDDLE_OK;
  // This precedes the completion, so that a scrape made after a call has returned counts that call.
  record(call, status);
  shm::Completion& completion =
      control_segment().completion_queue().completions[call.number % kQueueDepth];
  if (rejection) {
    metrics_.count_error(status_name(status));
    completion.set(*rejection);
    return;
  }
  if (call.gpu != nullptr || call.stages_gpu_memory) count_gpu_reduction(call);
  if (call.sparse_result) {
    local_ranks_.reply_to_all(shm::SparseResult{call.sparse_entries},
                              std::array{call.sparse_result.get()});
  }
  completion.status = HUDDLE_OK;
}

void Session::count_gpu_reduction(const NodeCall& call) {
  if (!traits(call.signature.collective).reduces) return;
  shm::HostReason reason = find_host_reason(call);
  if (reason == shm::HostReason::kNone && layout_.placement.nodes() > 1) {
    reason = shm::HostReason::kBetweenNodes;
  }
  metrics_.count_gpu_reduction(reason);
  ++stats_.gpu_use().reductions[static_cast<std::size_t>(reason)];
}

void Session::fail_collectives(const StatusError& cause) {
  if (collectives_failed()) return;
  record_lane_calls();
  engine_.reset();
  reader_.reset();
  collectives_status_ = cause.status;
  stats_.abandon(cause.status);
  failures_counted_ = completed_;
  count_failed_calls();
  unpublished_collectives_error_ = cause;
  publish_errors();
}

void Session::fail(const StatusError& cause) {
  fail_collectives(cause);
  p2p_accounting_.catch_up();
  p2p_->abandon(cause.status);
  p2p_.reset();
  gpu_.trim();
  unpublished_group_error_ = cause;
  publish_errors();
}

bool Session::publish_errors() {
  if ((!unpublished_collectives_error_ && !unpublished_group_error_) || is_releasing_buffers())
    return false;
  shm::CompletionQueue& completion_queue = control_segment().completion_queue();
  if (const auto cause = std::exchange(unpublished_collectives_error_, std::nullopt)) {
    completion_queue.collectives_error.set(*cause);
    completion_queue.collectives_failed.store(1, std::memory_order_release);
  }
  if (const auto cause = std::exchange(unpublished_group_error_, std::nullopt)) {
    completion_queue.group_error.set(*cause);
    completion_queue.group_failed.store(1, std::memory_order_release);
  }
  wake_all_ranks();
  return true;
}

// Ranks post their collectives even after collectives have failed, so that the metrics count them.
bool Session::count_failed_calls() {
  const std::uint64_t before = failures_counted_;
  for (std::size_t local_rank = 0; local_rank < local_ranks_.size(); ++local_rank) {
    const shm::SubmissionQueue& queue = control_segment().submission_queue(local_rank);
    const std::uint64_t posted = std::min(queue.posted.load(), completed_ + kQueueDepth);
    for (; failures_counted_ < posted; ++failures_counted_) {
      const auto entry = snapshot(queue.entries[failures_counted_ % kQueueDepth]);
      const shm::Collective collective = entry.signature.collective;
      if (is_valid(collective)) metrics_.count_failure(op_of(collective), collectives_status_);
    }
  }
  return failures_counted_ != before;
}

void Session::postpone_deadlines(Duration delay, Time now) {
  if (reader_) reader_->postpone_deadlines(completed_, delay, now);
  p2p_->postpone_deadlines(delay, now);
}

Time Session::waiting_since(Node node) const {
  return std::min(reader_ ? reader_->waiting_since(completed_) : kNever, p2p_->waiting_since(node));
}

SubmissionReader::Deadline Session::earliest_deadline() const {
  return reader_ ? reader_->earliest_deadline(completed_) : SubmissionReader::Deadline{};
}

std::optional<StatusError> Session::pending_rejection(std::size_t local_rank) const {
  const shm::SubmissionQueue& queue = control_segment().submission_queue(local_rank);
  const std::size_t oldest = completed_ % kQueueDepth;
  if (queue.posted.load() <= completed_ || queue.entries[oldest].rejected == 0) return std::nullopt;
  return queue.rejections[oldest].get();
}

TimeoutReport Session::report_on(std::uint64_t call, Time now) const {
  if (collectives_failed()) return {.call = call};
  TimeoutReport report{.call = call, .absent = reader_->absent_from(call)};
  const auto add_stalled = [&](Rank rank, bool awaits_gpu) {
    report.await_gpus = awaits_gpu && (report.stalled.empty() || report.await_gpus);
    report.stalled.push_back(rank);
  };
  for (const TimeoutReport::AbsentRank& absent_rank : report.absent) {
    const shm::SubmissionQueue& queue =
        control_segment().submission_queue(layout_.placement.local_rank_of(absent_rank.rank));
    if (queue.awaits_gpu.load(std::memory_order_relaxed) != 0) add_stalled(absent_rank.rank, true);
  }
  // The engine waits for some rank much of the time. Only one that keeps it this long has stalled.
  const Time lately = now - std::chrono::milliseconds(50);
  if (last_advance_ < lately) {
    const auto awaited = engine_->local_ranks_awaited();
    std::vector<std::size_t> withholding;
    if (!awaited.empty()) withholding = reader_->lane_accounting().withholding_headers(completed_);
    for (const std::size_t local_rank : withholding)
      add_stalled(local_ranks_.rank(local_rank), false);
    for (const auto& [local_rank, awaits_gpu] : awaited) {
      if (withholding.empty()) add_stalled(local_ranks_.rank(local_rank), awaits_gpu);
    }
  }
  for (const std::size_t local_rank : reader_->stalled_in_lane(completed_, lately)) {
    add_stalled(local_ranks_.rank(local_rank), false);
  }
  return report;
}

void Session::describe(std::vector<shm::RankStatus>& ranks, Time now) const {
  const TimeoutReport report = report_on(completed_, now);
  for (const Rank rank : report.stalled) {
    shm::RankStatus& status = ranks[layout_.placement.local_rank_of(rank)];
    status.is_stalled = true;
    status.awaits_gpu = report.await_gpus;
  }
  // This leaves out the time for which the group has been suspended.
  const Time waiting_since = std::min(reader_ ? reader_->waiting_since(completed_) : now, now);
  for (std::size_t local_rank = 0; local_rank < ranks.size(); ++local_rank) {
    const RankRequests& requests = p2p_->rank_requests()[local_rank];
    std::vector<shm::Wait>& waits = ranks[local_rank].waits;
    for (shm::Wait& wait : waits) {
      if (!wait.since_failure) wait.age = std::min(wait.age, (now - waiting_since).count());
    }
    for (const shm::Wait& wait :
         requests.longest_waits(shm::RankStatus::kMaxWaits - waits.size(), now)) {
      waits.push_back(wait);
    }
    ranks[local_rank].p2p_requests = static_cast<std::uint32_t>(requests.pending().size());
    if (const P2pRequest* oldest = requests.oldest()) {
      ranks[local_rank].oldest_p2p_request = {oldest->info(),
                                              (now - oldest->stopwatch.start()).count()};
    }
  }
}

bool Session::has_drained() const {
  return draining_since_ != kNever && stats_.oldest_pending() > draining_since_ &&
         std::ranges::none_of(p2p_->rank_requests(), [&](const RankRequests& requests) {
           const P2pRequest* oldest = requests.oldest();
           return oldest != nullptr && oldest->stopwatch.start() <= draining_since_;
         });
}

}  // namespace huddle::daemon
