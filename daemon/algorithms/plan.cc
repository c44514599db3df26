#include "daemon/algorithms/plan.h"

#include <algorithm>
#include <utility>

namespace huddle::daemon {

std::vector<LocalStep> plain_steps(const Round& round) {
  std::vector<LocalStep> steps;
  for (const LocalStep& step : round.local_steps) {
    if (step.kind != LocalStep::Kind::kCopyEach) {
      steps.push_back(step);
      continue;
    }
    for (std::size_t i = 0; i < step.sources.size(); ++i) {
      steps.push_back({LocalStep::Kind::kCopy, {step.sources[i]}, {step.destinations[i]}});
    }
  }
  return steps;
}

Span PlanBuilder::scratch(std::uint64_t count) {
  const Span span{.offset = plan_.scratch_count, .count = count};
  plan_.scratch_count += count;
  return span;
}

void PlanBuilder::send(Node peer, const Span& span) {
  add_frames(round_.sends, sent_[peer], peer, span);
}

void PlanBuilder::receive(Node peer, const Span& span) {
  add_frames(round_.receives, received_[peer], peer, span);
  round_.writes_output |= span.count != 0 && span.buffer == Buffer::kOutput;
}

void PlanBuilder::fold(std::vector<Span> sources, std::vector<Span> destinations) {
  add_local({LocalStep::Kind::kFold, std::move(sources), std::move(destinations)});
}

void PlanBuilder::copy(const Span& source, std::vector<Span> destinations) {
  add_local({LocalStep::Kind::kCopy, {source}, std::move(destinations)});
}

void PlanBuilder::copy_piece(const Span& source, const Span& destination) {
  constexpr std::size_t kMaxPieces = 2048;
  if (source.count == 0 || !is_small(source.count)) return copy(source, {destination});
  LocalStep* last = round_.local_steps.empty() ? nullptr : &round_.local_steps.back();
  if (last == nullptr || last->kind != LocalStep::Kind::kCopyEach || in_pieces_ >= frame_count_ ||
      last->sources.size() == kMaxPieces) {
    last = &round_.local_steps.emplace_back(LocalStep{LocalStep::Kind::kCopyEach});
    in_pieces_ = 0;
  }
  last->sources.push_back(source);
  last->destinations.push_back(destination);
  in_pieces_ += source.count;
  round_.writes_output |= destination.buffer == Buffer::kOutput;
}

void PlanBuilder::end_round() {
  if (round_.sends.empty() && round_.receives.empty() && round_.local_steps.empty()) return;
  plan_.rounds.push_back(std::exchange(round_, {}));
}

Plan PlanBuilder::build() && {
  end_round();
  return std::move(plan_);
}

void PlanBuilder::add_frames(std::vector<Transfer>& frames, std::uint32_t& tag, Node peer,
                             const Span& span) const {
  for (std::uint64_t offset = 0; offset < span.count; offset += frame_count_) {
    frames.push_back(
        {peer, tag++, span.part({offset, std::min(frame_count_, span.count - offset)})});
  }
}

void PlanBuilder::add_local(LocalStep step) {
  if (step.destinations.empty() || step.destinations.front().count == 0) return;
  round_.writes_output |= step.destinations.front().buffer == Buffer::kOutput;
  round_.local_steps.push_back(std::move(step));
}

}  // namespace huddle::daemon
