#include "daemon/engine/executor.h"

#include <algorithm>

namespace huddle::daemon {

void Executor::start(std::shared_ptr<const Plan> plan, const Call& call, const Layout& layout,
                     std::uint32_t slice) {
  plan_ = std::move(plan);
  call_ = &call;
  layout_ = &layout;
  slice_ = slice;
  next_round_ = 0;
  if (plan_->scratch_count != 0) {
    scratch_ = pool_.borrow(plan_->scratch_count * layout.scratch_bytes);
  }
}

bool Executor::advance(bool agreed) {
  bool worked = false;
  for (;;) {
    if (in_round_) {
      worked |= transfers_.seal();
      if (!transfers_.done() || is_computing()) return worked;
      in_round_ = false;
      tasks_used_ = 0;
      worked = true;
    }
    if (done() || !may_start(plan_->rounds[next_round_], agreed)) return worked;
    start_round(plan_->rounds[next_round_++]);
    worked = true;
  }
}

bool Executor::is_computing() const {
  for (std::size_t i = 0; i < tasks_used_; ++i) {
    if (!tasks_[i].done()) return true;
  }
  return false;
}

void Executor::stop() {
  for (std::size_t i = 0; i < tasks_used_; ++i) workers_.cancel(tasks_[i]);
  tasks_used_ = 0;
  in_round_ = false;
  transfers_.abandon();
  scratch_.reset();
  plan_.reset();
}

bool Executor::may_start(const Round& round, bool agreed) const {
  return (agreed || !round.writes_output) &&
         std::all_of(round.sends.begin(), round.sends.end(), [this](const Transfer& send) {
           return exchange_.has_credit(send.peer, call_->number, slice_);
         });
}

void Executor::start_round(const Round& round) {
  in_round_ = true;
  const auto id = [this](const Transfer& transfer) {
    return FrameId{call_->number, FrameKind::kData, slice_, transfer.tag};
  };
  for (const Transfer& receive : round.receives) {
    exchange_.receive(receive.peer, id(receive), locate(receive.span), transfers_);
  }
  for (const Transfer& send : round.sends) {
    if (buffer_of(send.span) != nullptr) {
      transfers_.send_from_rank(send.peer, id(send), locate(send.span));
    } else {
      transfers_.send(send.peer, id(send), locate(send.span));
    }
  }
  for (const LocalStep& step : round.local_steps) start_task(step);
}

void Executor::start_task(const LocalStep& step) {
  if (tasks_used_ == tasks_.size()) tasks_.emplace_back();
  Task& task = tasks_[tasks_used_];
  task.sources.clear();
  task.destinations.clear();
  for (const Span& span : step.sources) task.sources.push_back(locate(span).data());
  for (const Span& span : step.destinations) task.destinations.push_back(locate(span).data());
  task.count = step.sources.front().count;
  task.width = std::max(width(step.sources.front()), width(step.destinations.front()));

  task.fold.reset();
  if (step.kind == LocalStep::Kind::kFold) {
    const auto form_of = [](const std::vector<Span>& spans) {
      const auto is_scratch = [](const Span& span) { return span.buffer == Buffer::kScratch; };
      return std::any_of(spans.begin(), spans.end(), is_scratch) ? kernels::Form::kPartials
                                                                 : kernels::Form::kElements;
    };
    task.fold = kernels::Fold{layout_->reduction, form_of(step.sources), form_of(step.destinations),
                              task.sources,       call_->scales,         task.destinations};
  }
  workers_.start(task, share_);
  if (!task.done()) ++tasks_used_;
}

std::size_t Executor::width(const Span& span) const {
  return span.buffer == Buffer::kScratch ? layout_->scratch_bytes : layout_->element_bytes;
}

std::byte* Executor::buffer_of(const Span& span) const {
  if (span.buffer == Buffer::kScratch) return nullptr;
  const Party& party = call_->parties[span.seat];
  return span.buffer == Buffer::kInput ? party.in : party.out;
}

std::span<std::byte> Executor::locate(const Span& span) const {
  const auto at = [&](std::byte* base, std::uint64_t start) {
    return std::span(base + (start + span.offset) * width(span), span.count * width(span));
  };
  if (span.buffer == Buffer::kScratch) return at(scratch_.get(), 0);

  const Party& party = call_->parties[span.seat];
  const bool is_input = span.buffer == Buffer::kInput;
  if (std::byte* whole = buffer_of(span)) {
    const shm::Blocks& blocks = is_input ? party.shape.in : party.shape.out;
    return at(whole, blocks.start(span.block) + layout_->slicing.begin(slice_));
  }
  const std::uint64_t lane = span.block + (is_input ? 0 : party.shape.first_out_lane);
  return at(party.slots + (party.first_slot + slice_) % shm::kWindow * layout_->slot_bytes,
            lane * layout_->slicing.step());
}

}  // namespace huddle::daemon
