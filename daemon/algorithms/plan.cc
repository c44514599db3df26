#include "daemon/algorithms/plan.h"

#include <algorithm>
#include <utility>

namespace huddle::daemon {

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
