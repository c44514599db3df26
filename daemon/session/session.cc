#include "daemon/session/session.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <huddle/huddle.h>

namespace huddle::daemon {
namespace {

using shm::kQueueDepth;

/// More than credits let other nodes send ahead.
constexpr std::size_t kSlicesInReserve = 32;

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

bool is_mail(const FrameHeader& header) {
  return header.kind == FrameKind::kP2pMessage || header.kind == FrameKind::kFragment;
}

}  // namespace

Session::Session(const Services& services, const shm::Roster& roster, Node self,
                 const std::vector<LocalRank>& occupants, Account& account, const Share& share,
                 Routes& routes, GroupStats& stats, const std::function<void()>& wake)
    : metrics_(services.metrics),
      layout_(layout_of(roster, self, share)),
      size_{static_cast<std::uint32_t>(occupants.size()),
            static_cast<std::uint32_t>(roster.ranks.size()), layout_.slot_bytes()},
      control_segment_charge_(account.charge(Resource::kMemory, shm::ControlSegment::bytes(size_))),
      reserve_(account, kSlicesInReserve * size_.slot_bytes),
      segment_(shm::create_segment("huddle-board", shm::ControlSegment::bytes(size_))),
      control_segment_(segment_, size_),
      gpu_(services.gpus.of(account), wake),
      seating_{control_segment_, roster, occupants, reserve_, gpu_, metrics_, stats},
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create a doorbell"),
      // Edge-triggered and never read: ranks share the descriptor, and could make a read block.
      doorbell_watch_(services.loop, doorbell_.get(), EPOLLIN | EPOLLET,
                      [wake](std::uint32_t) { wake(); }),
      exchange_(routes, services.scratch, reserve_) {
  intake_.emplace(seating_);
  engine_.emplace(layout_, exchange_, services.workers, services.scratch);
  p2p_.emplace(layout_, seating_, routes);
  doorbell().arm();
}

void Session::hand_out_control_segment(const Token& group, const Timeouts& patience) {
  const auto silence = static_cast<std::uint32_t>(patience.silence().count());
  for (std::uint32_t seat = 0; seat < size_.local_ranks; ++seat) {
    Member* member = seating_.occupants[seat].member;
    if (member == nullptr) continue;
    member->reply(shm::ControlSegmentReady{seat, size_, group, silence},
                  std::array{segment_.get(), doorbell_.get()});
  }
  segment_.reset();
}

std::byte* Session::recv_buffer(Node from, const FrameHeader& header) {
  if (!is_mail(header)) return exchange_.recv_buffer(from, header);
  return p2p_ ? p2p_->recv_buffer(from, header) : nullptr;
}

void Session::on_recv(Node from, const FrameHeader& header) {
  if (!is_mail(header)) return exchange_.on_recv(from, header);
  if (p2p_) p2p_->on_recv(from, header);
}

bool Session::advance(Time now, std::uint64_t limit) {
  const bool announced = announce_ends();
  if (!p2p_) return count_failed_calls() || announced;
  // A rank that has quit may be refilling its buffers. Looking first spares them, and looking again
  // after the last read keeps a result that was built from them from being reported.
  const auto check_for_abort = [this] {
    if (const auto reason = seating_.find_aborted_rank()) throw StatusError(*reason);
  };
  check_for_abort();
  if (gpu_.failure()) {
    throw seating_.roster.blame(layout_.own_ranks(), HUDDLE_ERROR_DEVICE,
                                "cannot go on: " + *gpu_.failure());
  }
  bool worked = engine_ ? advance_collectives(now) : count_failed_calls();
  worked |= p2p_->advance(now, new_deadline_);
  if (worked) check_for_abort();

  bool news = p2p_->publish(/*to_ranks=*/!gpu_.is_draining());
  if (engine_ && publish_collectives(limit)) {
    last_advance_ = now;
    news = true;
  }
  if (news) control_segment_.completion_queue().events.signal();
  return worked || news || announced;
}

bool Session::advance_collectives(Time now) {
  follow_lane();
  const bool has_new_calls = intake_->read(completed_, now, new_deadline_);
  follow_lane();
  while (auto call = intake_->take()) engine_->submit(std::move(call));
  const bool worked = engine_->advance();
  if (worked) last_advance_ = now;
  return worked || has_new_calls;
}

// This does not count as work, or the daemon would stay awake and take a CPU from the ranks.
void Session::follow_lane() {
  if (!has_lane()) return;
  const std::uint64_t calls = intake_->follow_lane(completed_);
  if (calls == 0) return;
  metrics_.count_lane_calls(calls);
  shm::CompletionQueue& completion_queue = control_segment_.completion_queue();
  completion_queue.completed.store(completed_ += calls, std::memory_order_release);
  progress_ = shm::CompletionQueue::progress_of(completed_, 0);
  completion_queue.progress.store(progress_, std::memory_order_release);
  completion_queue.events.signal();
}

bool Session::publish_collectives(std::uint64_t limit) {
  shm::CompletionQueue& completion_queue = control_segment_.completion_queue();
  while (completed_ < limit) {
    const std::unique_ptr<NodeCall> call = engine_->take_finished();
    if (!call) break;
    complete(*call);
    completion_queue.completed.store(++completed_, std::memory_order_release);
  }
  const std::uint64_t progress =
      shm::CompletionQueue::progress_of(completed_, engine_->finished_slices());
  if (std::exchange(progress_, progress) == progress) return false;
  completion_queue.progress.store(progress, std::memory_order_release);
  return true;
}

void Session::record(NodeCall& call, huddle_status status) {
  shm::TraceEntry entry{
      {.op = op_of(call.signature.collective), .number = call.number, .bytes = call.bytes}};
  call.stopwatch.stop(entry);
  entry.status = status;
  if (layout_.placement.nodes() > 1) entry.algorithm = call.choice.algorithm;

  GroupStats& stats = seating_.stats;
  const Arrivals& arrivals = call.summary.arrivals;
  const Time start = call.stopwatch.start();
  const Time first = std::min(std::max(arrivals.first(), stats.founded()), start);
  const Time last = std::clamp(arrivals.last(), start, start + Duration(entry.duration));
  entry.rank = static_cast<std::int32_t>(arrivals.last_rank());
  for (std::size_t seat = 0; seat < call.buffers.size(); ++seat) {
    stats.add_lateness(seat, first, call.buffers[seat].posted);
  }
  stats.complete(entry, first, last);
  if (is_valid(call.signature.collective)) metrics_.record(entry);
}

void Session::complete(NodeCall& call) {
  const auto rejection = call.summary.fault();
  const huddle_status status = rejection ? rejection->status : HUDDLE_OK;
  // Before the verdict, so that a scrape made after a call has returned counts it.
  record(call, status);
  shm::Completion& completion =
      control_segment_.completion_queue().completions[call.number % kQueueDepth];
  if (rejection) {
    metrics_.count_error(status_name(status));
    completion.set(*rejection);
    return;
  }
  if (call.sparse_result) {
    for (const LocalRank& occupant : seating_.occupants) {
      if (occupant.member == nullptr) continue;
      occupant.member->reply(shm::SparseResult{call.sparse_entries},
                             std::array{call.sparse_result.get()});
    }
  }
  completion.status = HUDDLE_OK;
}

void Session::close(const StatusError& cause) {
  if (is_closed()) return;
  follow_lane();
  engine_.reset();
  intake_.reset();
  closure_ = cause.status;
  seating_.stats.abandon(cause.status);
  failures_counted_ = completed_;
  count_failed_calls();
  untold_closure_ = cause;
  announce_ends();
}

void Session::fail(const StatusError& cause) {
  close(cause);
  p2p_->abandon(cause.status);
  p2p_.reset();
  gpu_.trim();
  untold_failure_ = cause;
  announce_ends();
}

bool Session::announce_ends() {
  if ((!untold_closure_ && !untold_failure_) || gpu_.is_draining()) return false;
  shm::CompletionQueue& completion_queue = control_segment_.completion_queue();
  if (const auto cause = std::exchange(untold_closure_, std::nullopt)) {
    completion_queue.collectives_error.set(*cause);
    completion_queue.collectives_failed.store(1, std::memory_order_release);
  }
  if (const auto cause = std::exchange(untold_failure_, std::nullopt)) {
    completion_queue.group_error.set(*cause);
    completion_queue.group_failed.store(1, std::memory_order_release);
  }
  completion_queue.events.signal();
  return true;
}

// Ranks post their collectives even to a closed board, so that these show in the metrics.
bool Session::count_failed_calls() {
  const std::uint64_t before = failures_counted_;
  for (std::size_t seat = 0; seat < size_.local_ranks; ++seat) {
    const shm::SubmissionQueue& place = control_segment_.submission_queue(seat);
    const std::uint64_t posted = std::min(place.posted.load(), completed_ + kQueueDepth);
    for (; failures_counted_ < posted; ++failures_counted_) {
      const auto entry = snapshot(place.entries[failures_counted_ % kQueueDepth]);
      const shm::Collective collective = entry.signature.collective;
      if (is_valid(collective)) metrics_.count_failure(op_of(collective), closure_);
    }
  }
  return failures_counted_ != before;
}

SubmissionReader::Deadline Session::earliest_deadline() const {
  return intake_ ? intake_->earliest_deadline(completed_) : SubmissionReader::Deadline{};
}

std::optional<StatusError> Session::pending_rejection(std::size_t seat) const {
  const shm::SubmissionQueue& place = control_segment_.submission_queue(seat);
  const std::size_t oldest = completed_ % kQueueDepth;
  if (place.posted.load() <= completed_ || place.entries[oldest].rejected == 0) return std::nullopt;
  return place.rejections[oldest].get();
}

Report Session::report_on(std::uint64_t call, Time now) const {
  if (is_closed()) return {.call = call};
  Report report{.call = call, .absent = intake_->absent_from(call)};
  const auto add_stalled = [&](Rank rank, bool awaits_gpu) {
    report.await_gpus = awaits_gpu && (report.stalled.empty() || report.await_gpus);
    report.stalled.push_back(rank);
  };
  for (const Report::Absentee& absentee : report.absent) {
    const shm::SubmissionQueue& seat =
        control_segment_.submission_queue(layout_.placement.local_rank_of(absentee.rank));
    if (seat.awaits_gpu.load(std::memory_order_relaxed) != 0) add_stalled(absentee.rank, true);
  }
  // The engine waits for some rank much of the time. One that keeps it this long has stopped.
  const Time lately = now - std::chrono::milliseconds(50);
  if (last_advance_ < lately) {
    for (const auto& [seat, awaits_gpu] : engine_->local_ranks_awaited()) {
      add_stalled(seating_.occupants[seat].rank, awaits_gpu);
    }
  }
  for (const std::size_t seat : intake_->stalled_in_lane(completed_, lately)) {
    add_stalled(seating_.occupants[seat].rank, false);
  }
  return report;
}

void Session::describe(std::vector<shm::RankStatus>& ranks, Time now) const {
  for (const Rank rank : report_on(completed_, now).stalled) {
    ranks[layout_.placement.local_rank_of(rank)].is_stalled = true;
  }
  for (std::size_t seat = 0; seat < ranks.size(); ++seat) {
    const RankRequests& desk = p2p_->rank_requests()[seat];
    ranks[seat].p2p_requests = static_cast<std::uint32_t>(desk.pending().size());
    if (const P2pRequest* oldest = desk.oldest()) {
      ranks[seat].oldest_p2p_request = {oldest->info(), (now - oldest->stopwatch.start()).count()};
    }
  }
}

bool Session::has_calls_from(Time then) const {
  return seating_.stats.oldest_pending() <= then ||
         std::ranges::any_of(p2p_->rank_requests(), [&](const RankRequests& desk) {
           const P2pRequest* oldest = desk.oldest();
           return oldest != nullptr && oldest->stopwatch.start() <= then;
         });
}

}  // namespace huddle::daemon
