#include "daemon/engine/executor.h"

#include <algorithm>

#include <numeric>

namespace huddle::daemon {
namespace {

kernels::Contents contents_of(const std::vector<Span>& spans) {
  const auto is_scratch = [](const Span& span) { return span.buffer == Buffer::kScratch; };
  return std::any_of(spans.begin(), spans.end(), is_scratch) ? kernels::Contents::kPartials
                                                             : kernels::Contents::kElements;
}

/// A smaller frame is not worth the search for its fold.
constexpr std::size_t kLeastFusedBytes = 32 << 10;

bool overlap(std::span<const std::byte> one, std::span<const std::byte> other) {
  return std::less()(one.data(), other.data() + other.size()) &&
         std::less()(other.data(), one.data() + one.size());
}

}  // namespace

void Executor::start(std::shared_ptr<const Plan> plan, NodeCall& call, const CallLayout& layout,
                     std::uint32_t slice) {
  plan_ = std::move(plan);
  call_ = &call;
  layout_ = &layout;
  slice_ = slice;
  next_round_ = 0;
  has_sent_ = false;
  memory_ = SliceMemory(*plan_, call, layout, slice, pool_);
}

bool Executor::advance(bool checked) {
  bool worked = false;
  for (;;) {
    if (in_round_) {
      if (!steps_left_.empty() && !has_tasks() && !worked) {
        start_steps();
        worked = true;
      }
      if (transfers_.is_receiving() || is_computing() || is_on_gpu()) return worked;
      in_round_ = false;
      gpu_steps_.clear();
      tasks_used_ = 0;
      worked = true;
    }
    if (transfers_.done()) lent_.clear();
    if (next_round_ == plan_->rounds.size()) return worked;
    const Round& round = plan_->rounds[next_round_];
    if (!has_sent_) {
      if (!may_send(round, checked)) return worked;
      start_sends(round);
      worked |= !round.sends.empty();
    }
    if (!may_write(round, checked)) return worked;
    ++next_round_;
    start_writes(round, checked);
    worked = true;
  }
}

bool Executor::has_tasks() const {
  for (std::size_t i = 0; i < tasks_used_; ++i) {
    if (!tasks_[i].done()) return true;
  }
  return false;
}

bool Executor::is_on_gpu() const {
  return std::any_of(gpu_steps_.begin(), gpu_steps_.end(), [](const auto& done) { return !*done; });
}

std::optional<Phase> Executor::local_phase() const {
  std::optional<Phase> phase;
  if (is_on_gpu()) phase = folds_on_gpu_ ? Phase::kReducing : Phase::kCopying;
  for (std::size_t i = 0; i < tasks_used_; ++i) {
    const Task& task = tasks_[i];
    if (task.done()) continue;
    const Phase own = task.fold ? Phase::kReducing : Phase::kCopying;
    phase = std::max<std::optional<Phase>>(phase, task.is_queued() ? Phase::kQueueing : own);
  }
  return phase;
}

void Executor::stop() {
  for (std::size_t i = 0; i < tasks_used_; ++i) workers_.cancel(tasks_[i]);
  tasks_used_ = 0;
  in_round_ = false;
  transfers_.cancel();
  fused_.clear();
  done_already_.clear();
  steps_left_ = {};
  lent_.clear();
  gpu_steps_.clear();
  memory_ = {};
  plan_.reset();
}

bool Executor::may_send(const Round& round, bool checked) const {
  // The other nodes cannot post their receives yet either, and would have to copy a large frame.
  if (!checked && round.writes_output && layout_->is_bulk) return false;
  const auto has_credit = [this](const Transfer& send) {
    return matcher_.has_credit(send.peer, call_->number, slice_);
  };
  // A frame may leave at once, and what it holds may have been read from a buffer that an aborted
  // rank has refilled.
  return round.sends.empty() ||
         (std::ranges::all_of(round.sends, has_credit) && !matcher_.routes().has_aborted_rank());
}

bool Executor::may_write(const Round& round, bool checked) const {
  if (!checked && round.writes_output) return false;
  const auto is_lent = [this](const Span& span) { return overlaps_a_lent_payload(span); };
  return lent_.empty() || (std::ranges::none_of(round.receives, is_lent, &Transfer::span) &&
                           std::ranges::none_of(round.local_steps, [&](const LocalStep& step) {
                             return std::ranges::any_of(step.destinations, is_lent);
                           }));
}

bool Executor::overlaps_a_lent_payload(const Span& span) const {
  if (memory_.is_in_gpu_memory(span)) return false;
  const std::span<const std::byte> target = memory_.locate(span);
  return std::ranges::any_of(lent_, [&](const auto& lent) {
    return overlap(target, lent.second) && !transfers_.is_done(lent.first);
  });
}

FrameId Executor::id(const Transfer& transfer) const {
  return {call_->number, FrameKind::kData, slice_, transfer.tag};
}

void Executor::start_sends(const Round& round) {
  has_sent_ = true;
  // A small send ends at once, and would otherwise be counted under the phase before it.
  if (!round.sends.empty()) call_->stopwatch.enter(Phase::kNetwork);
  for (const Transfer& send : round.sends) {
    const std::span<std::byte> payload = memory_.locate(send.span);
    const std::uint64_t number =
        transfers_.send(send.peer, id(send),
                        {.payload = {payload, memory_.region_of(send.span)},
                         .is_bulk = layout_->is_bulk,
                         .is_volatile = memory_.buffer_of(send.span) != nullptr});
    if (!transfers_.is_done(number)) lent_.emplace_back(number, payload);
  }
}

void Executor::start_writes(const Round& round, bool checked) {
  in_round_ = true;
  has_sent_ = folds_on_gpu_ = false;
  done_already_ = std::exchange(fused_, {});
  for (const auto& fold : done_already_) call_->stopwatch.recount_as_reducing(Duration(fold->time));
  if (layout_->is_bulk && checked && call_->gpu == nullptr && next_round_ < plan_->rounds.size()) {
    fuse_folds(round, plan_->rounds[next_round_]);
  }
  for (const Transfer& receive : round.receives) {
    matcher_.receive(receive.peer, id(receive), memory_.payload_of(receive.span), transfers_,
                     continuation_for(receive));
  }

  steps_left_ = round.local_steps;
  start_steps();
}

// An all-to-all of many ranks has more steps than one turn of the event loop may even look at.
void Executor::start_steps() {
  constexpr std::size_t kMaxSpans = 16 << 10;
  constexpr std::size_t kMaxTasks = 512;
  const auto touches_gpu = [this](const std::vector<Span>& spans) {
    return std::ranges::any_of(spans,
                               [this](const Span& span) { return memory_.is_in_gpu_memory(span); });
  };
  tasks_used_ = 0;
  for (std::size_t spans = 0;
       !steps_left_.empty() && spans < kMaxSpans && tasks_used_ < kMaxTasks;) {
    const LocalStep& step = steps_left_.front();
    steps_left_ = steps_left_.subspan(1);
    spans += step.sources.size() + step.destinations.size();
    if (std::ranges::count(done_already_, &step, &FusedFold::step) != 0) continue;
    if (call_->gpu != nullptr && (touches_gpu(step.sources) || touches_gpu(step.destinations))) {
      start_on_gpu(step);
    } else {
      start_task(step);
    }
  }
  if (steps_left_.empty()) done_already_.clear();
}

void Executor::fuse_folds(const Round& round, const Round& next) {
  if (round.receives.empty() || !round.local_steps.empty() ||
      memory_.locate(round.receives.front().span).size() < kLeastFusedBytes) {
    return;
  }
  for (const LocalStep& step : next.local_steps) {
    const Span* arriving = sole_arriving_source(round, step);
    if (arriving == nullptr) continue;
    const auto fold = std::make_shared<FusedFold>();
    fold->step = &step;
    fold->arriving = memory_.locate(*arriving);
    fold->scales = call_->scales;
    describe(fold->task, step, fold->scales);
    // A fold with many buffers is better shared among the workers.
    if (!fold->task.is_small(std::min(arriving->count, kMaxFrameBytes / memory_.width(*arriving))))
      continue;
    for (const auto* spans : {&step.sources, &step.destinations}) {
      for (const Span& span : *spans) fold->regions.push_back(memory_.region_of(span));
    }
    fused_.push_back(fold);
  }
}

const Span* Executor::sole_arriving_source(const Round& round, const LocalStep& step) const {
  if (step.kind != LocalStep::Kind::kFold) return nullptr;
  // How many of a span's bytes are received, or more than it has if a frame lies partly outside.
  const auto bytes_received = [&](const Span& span) {
    const std::span<std::byte> whole = memory_.locate(span);
    std::size_t bytes = 0;
    for (const Transfer& receive : round.receives) {
      const std::span<std::byte> frame = memory_.locate(receive.span);
      if (!overlap(whole, frame)) continue;
      const bool is_within = frame.data() >= whole.data() &&
                             frame.data() + frame.size() <= whole.data() + whole.size();
      bytes += is_within ? frame.size() : whole.size() + 1;
    }
    return bytes;
  };
  const Span* arriving = nullptr;
  for (const Span& source : step.sources) {
    const std::size_t bytes = bytes_received(source);
    if (bytes == 0) continue;
    if (arriving != nullptr || bytes != memory_.locate(source).size()) return nullptr;
    arriving = &source;
  }
  if (arriving == nullptr) return nullptr;
  const std::span<std::byte> input = memory_.locate(*arriving);
  const auto is_free = [&](const Span& span) {
    const std::span<std::byte> output = memory_.locate(span);
    const bool is_in_place = output.data() == input.data() && output.size() == input.size();
    return is_in_place || (bytes_received(span) == 0 && !overlaps_a_lent_payload(span));
  };
  const auto shares_input = [&](const auto& fold) { return overlap(fold->arriving, input); };
  return std::ranges::all_of(step.destinations, is_free) &&
                 std::ranges::none_of(fused_, shares_input)
             ? arriving
             : nullptr;
}

std::function<void()> Executor::continuation_for(const Transfer& receive) const {
  for (const auto& fold : fused_) {
    const std::span<std::byte> frame = memory_.locate(receive.span);
    if (!overlap(frame, fold->arriving)) continue;
    const auto begin = static_cast<std::size_t>(frame.data() - fold->arriving.data()) /
                       memory_.width(receive.span);
    return [fold, begin, end = begin + receive.span.count] {
      const Time start = Clock::now();
      fold->task.run(begin, end);
      fold->time += (Clock::now() - start).count();
    };
  }
  return {};
}

void Executor::start_on_gpu(const LocalStep& step) {
  const auto places = [this](const std::vector<Span>& spans) {
    std::vector<GpuPointer> all;
    all.reserve(spans.size());
    for (const Span& span : spans) all.push_back(memory_.locate_for_gpu(span));
    return all;
  };
  GpuStep work{places(step.sources), places(step.destinations), step.sources.front().count};
  if (step.kind == LocalStep::Kind::kFold) {
    folds_on_gpu_ = true;
    work.fold = {layout_->reduction, contents_of(step.sources), contents_of(step.destinations),
                 call_->scales};
  } else {
    work.count *= memory_.width(step.sources.front());
  }
  gpu_steps_.push_back(call_->gpu->run(work));
}

void Executor::describe(Task& task, const LocalStep& step, std::span<const double> scales) const {
  task.sources.clear();
  task.destinations.clear();
  for (const Span& span : step.sources) task.sources.push_back(memory_.locate(span).data());
  for (const Span& span : step.destinations)
    task.destinations.push_back(memory_.locate(span).data());
  task.count = step.sources.front().count;
  task.width =
      std::max(memory_.width(step.sources.front()), memory_.width(step.destinations.front()));

  task.fold.reset();
  task.lengths.clear();
  if (step.kind == LocalStep::Kind::kCopyEach) {
    for (const Span& span : step.sources) task.lengths.push_back(span.count * task.width);
    task.count = 1;
    task.width = std::reduce(task.lengths.begin(), task.lengths.end()) / task.lengths.size() + 1;
  }
  if (step.kind == LocalStep::Kind::kFold) {
    task.fold = kernels::Fold{layout_->reduction,
                              contents_of(step.sources),
                              contents_of(step.destinations),
                              task.sources,
                              scales,
                              task.destinations};
  }
}

void Executor::start_task(const LocalStep& step) {
  if (tasks_used_ == tasks_.size()) tasks_.emplace_back();
  Task& task = tasks_[tasks_used_];
  describe(task, step, call_->scales);
  // A small task runs at once.
  call_->stopwatch.enter(task.fold ? Phase::kReducing : Phase::kCopying);
  workers_.start(task, share_, budget_);
  if (!task.done()) ++tasks_used_;
}

}  // namespace huddle::daemon
