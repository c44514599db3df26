#include "daemon/engine/engine.h"

#include <algorithm>

namespace huddle::daemon {

namespace {

using shm::kWindow;

static_assert(FrameMatcher::kInitialCredit >= 2 * kWindow, "credit should not narrow the window");

/// Limits the slices that the open calls may send without credit, which other nodes must have room
/// for whatever their own windows are.
constexpr std::uint32_t kMaxUnaskedSlices = kWindow * FrameMatcher::kInitialCredit;
/// How much the event loop copies and reduces for one group by itself, before it turns to others.
constexpr std::size_t kMaxBytesInATurn = 4 << 20;
/// During a long call, the window follows the paths at this interval.
constexpr std::uint32_t kSlicesPerMeasurement = 16;

}  // namespace

Engine::Engine(const GroupLayout& group, FrameMatcher& matcher, Workers& workers,
               ScratchPool& scratch)
    : group_(group),
      matcher_(matcher),
      workers_(workers),
      scratch_(scratch),
      butterfly_(Position{static_cast<int>(group.node), group.placement.nodes()}),
      planner_(group),
      window_(group, matcher) {}

Engine::~Engine() {
  matcher_.retire_below(UINT64_MAX);
  window_.narrow();
}

void Engine::submit(std::unique_ptr<NodeCall> call) {
  Operation& operation = operations_.emplace_back();
  operation.layout = planner_.lay_out(*call);
  operation.call = std::move(call);
  // Only calls that together have more slices than the least window can use a wider one.
  if (operation.layout.slicing.slices() * operations_.size() > kWindow &&
      operations_.size() <= kWindow + 1) {
    window_.measure();
  }
}

bool Engine::advance() {
  budget_ = kMaxBytesInATurn;
  bool worked = start_slices();
  worked |= run_slices();
  // If a slice has finished, start the next at once, so that its receives are posted before its
  // frames are read from the link.
  if (worked && start_slices()) run_slices();
  if (worked) std::ranges::for_each(operations_, [this](Operation& it) { grant_credit(it); });
  update_stopwatches();
  return worked;
}

void Engine::update_stopwatches() {
  std::size_t place = 0;
  for (Operation& operation : operations_) {
    if (!operation.check) break;
    if (const auto phase = phase_of(operation, place)) {
      operation.call->stopwatch.enter(*phase);
    } else if (&operation != &operations_.front()) {
      operation.call->stopwatch.enter(Phase::kQueueing);
    }
    place += operation.started - operation.finished;
  }
}

// Slices overlap, so a call can be in several phases at once. Work on this node then takes
// precedence over waiting for the network.
std::optional<Phase> Engine::phase_of(const Operation& operation, std::size_t place) const {
  if (operation.sparse && operation.sparse->is_merging()) return Phase::kReducing;
  std::optional<Phase> local;
  bool awaits_peers = !operation.check->done() || (operation.sparse && !operation.sparse->done());
  for (std::size_t i = 0; i < operation.started - operation.finished; ++i) {
    const Executor& executor = *running_[place + i];
    local = std::max(local, executor.local_phase());
    awaits_peers |= !executor.done() && group_.placement.nodes() > 1;
  }
  if (local) return local;
  if (awaits_peers) return Phase::kNetwork;
  if (operation.started == operation.layout.slicing.slices()) return std::nullopt;
  if (&operation != &operations_.front()) return Phase::kQueueing;
  const std::vector<RankBuffers>& buffers = operation.call->buffers;
  return std::any_of(buffers.begin(), buffers.end(), std::mem_fn(&RankBuffers::awaits_stream))
             ? Phase::kWaiting
             : Phase::kCopying;
}

bool Engine::start_slices() {
  bool worked = false;
  // A call takes a place in the window even if none of its slices is running. Other nodes cannot
  // finish a call until it has entered this node's window, which limits how far ahead they can get.
  std::uint32_t places = 0;
  std::uint32_t unasked = 0;
  for (Operation& operation : operations_) {
    unasked += std::min(operation.layout.slicing.slices(), FrameMatcher::kInitialCredit);
    if (!operation.check && (places >= window_.slices() || unasked > kMaxUnaskedSlices)) break;
    NodeCall& call = *operation.call;
    if (!operation.check) {
      open(operation);
      worked = true;
    }
    if (operation.check->advance()) {
      worked = true;
      if (operation.check->done() && group_.placement.nodes() > 1) {
        call.stopwatch.recount_until(call.summary.arrivals.last());
      }
    }
    if (operation.sparse) worked |= operation.sparse->advance(operation.checked());

    const auto is_ready = [&](const RankBuffers& buffers) {
      return buffers.is_ready_for(operation.started);
    };
    while (operation.started < operation.layout.slicing.slices()) {
      if (running_.size() >= window_.slices() || !call.summary.is_unanimous() ||
          !std::all_of(call.buffers.begin(), call.buffers.end(), is_ready)) {
        return worked;
      }
      start_slice(operation);
      worked = true;
    }
    places += std::max(1U, operation.started - operation.finished);
  }
  return worked;
}

void Engine::open(Operation& operation) {
  NodeCall& call = *operation.call;
  if (call.summary.is_unanimous() &&
      call.signature.collective == shm::Collective::kSparseAllreduce) {
    operation.sparse = std::make_unique<SparseAllreduce>(call, operation.layout.reduction, group_,
                                                         butterfly_, matcher_, workers_);
  }
  operation.check.emplace(butterfly_, matcher_, call.number, call.summary);
}

void Engine::start_slice(Operation& operation) {
  const std::uint32_t slice = operation.started++;
  auto plan = planner_.plan(*operation.call, operation.layout, slice);
  if (slice == 0 && operation.layout.slicing.slices() > FrameMatcher::kInitialCredit) {
    std::vector<Node>& senders = operation.senders;
    for (const Round& round : plan->rounds) {
      for (const Transfer& receive : round.receives) senders.push_back(receive.peer);
    }
    std::sort(senders.begin(), senders.end());
    senders.erase(std::unique(senders.begin(), senders.end()), senders.end());
  }
  if (idle_.empty()) {
    idle_.push_back(
        std::make_unique<Executor>(matcher_, workers_, group_.share, scratch_, budget_));
  }
  running_.push_back(std::move(idle_.back()));
  idle_.pop_back();
  running_.back()->start(std::move(plan), *operation.call, operation.layout, slice);
}

bool Engine::run_slices() {
  bool worked = false;
  // The number of older slices that are still running. Slices finish in order.
  std::size_t place = 0;
  for (Operation& operation : operations_) {
    if (place == running_.size()) break;
    for (std::uint32_t slice = operation.finished; slice < operation.started; ++slice) {
      Executor& executor = *running_[place];
      worked |= executor.advance(operation.checked());
      if (place == 0 && executor.done() && operation.checked()) {
        finish_slice(operation);
        worked = true;
      } else {
        ++place;
      }
    }
  }
  return worked;
}

void Engine::finish_slice(Operation& operation) {
  running_.front()->stop();
  idle_.push_back(std::move(running_.front()));
  running_.pop_front();
  if (++operation.finished % kSlicesPerMeasurement == 0) window_.measure();
}

// A sender always has credit for this node's oldest slice, so waiting for credit cannot deadlock.
void Engine::grant_credit(Operation& operation) {
  const std::uint32_t slices = operation.layout.slicing.slices();
  const std::uint32_t credit =
      std::max(operation.started + kWindow, operation.finished + FrameMatcher::kInitialCredit);
  if (operation.granted >= slices || credit < std::min(operation.granted + kWindow / 2, slices) ||
      operation.started == 0) {
    return;
  }
  operation.granted = credit;
  for (const Node sender : operation.senders)
    matcher_.grant(sender, operation.call->number, credit);
}

std::unique_ptr<NodeCall> Engine::take_finished() {
  if (operations_.empty()) return nullptr;
  Operation& operation = operations_.front();
  if (!operation.check || !operation.check->done()) return nullptr;

  if (operation.checked()) {
    if (operation.finished < operation.layout.slicing.slices()) return nullptr;
    if (operation.sparse && !operation.sparse->done()) return nullptr;
  } else if (!operation.call->summary.is_rejected()) {
    report_mismatch(*operation.call);
    return nullptr;
  }
  // Unlike a worker's task, a step on a GPU cannot be cancelled, so a rejected call has to wait for
  // it.
  for (std::uint32_t place = 0; place < operation.started - operation.finished; ++place) {
    if (running_[place]->is_on_gpu()) return nullptr;
  }
  matcher_.retire_below(operation.call->number + 1);
  while (operation.finished < operation.started) finish_slice(operation);
  if (!operation.checked() && matcher_.routes().is_draining()) return nullptr;
  std::unique_ptr<NodeCall> call = std::move(operation.call);
  operations_.pop_front();
  if (operations_.empty()) window_.narrow();
  return call;
}

void Engine::report_mismatch(const NodeCall& call) {
  if (!MismatchLocator::is_needed(call.summary)) throw call.summary.fault().value();
  if (!mismatch_locator_) mismatch_locator_.emplace(group_, matcher_, call);
  mismatch_locator_->advance();
}

std::uint32_t Engine::finished_slices() const {
  // The slices of a rejected call are stopped, and have no result.
  return !operations_.empty() && operations_.front().checked() ? operations_.front().finished : 0;
}

bool Engine::is_computing() const { return std::ranges::any_of(running_, &Executor::is_computing); }

std::vector<std::pair<std::uint32_t, bool>> Engine::local_ranks_awaited() const {
  std::vector<std::pair<std::uint32_t, bool>> awaited;
  // While slices are running, a rank may be unable to fill a slot because the daemon holds them
  // all.
  if (!running_.empty() || operations_.empty()) return awaited;
  const Operation& operation = operations_.front();
  if (operation.started == operation.layout.slicing.slices()) return awaited;
  for (std::uint32_t local_rank = 0; local_rank < operation.call->buffers.size(); ++local_rank) {
    const RankBuffers& buffers = operation.call->buffers[local_rank];
    if (!buffers.is_ready_for(operation.started))
      awaited.emplace_back(local_rank, buffers.awaits_stream());
  }
  return awaited;
}

}  // namespace huddle::daemon
