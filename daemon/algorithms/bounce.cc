#include "daemon/algorithms/bounce.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

/// Splits one round into up to three: the copies from GPUs into the bounce buffer, the round
/// itself, and the copies from the bounce buffer to GPUs.
class RoundRewriter {
 public:
  RoundRewriter(const Round& round, const std::vector<RankLocations>& locations,
                std::size_t max_buffers)
      : locations_(locations),
        max_buffers_(max_buffers),
        middle_{round.receives, round.sends, plain_steps(round), round.writes_output} {
    for (Transfer& send : middle_.sends) fetch(send.span);
    for (Transfer& receive : middle_.receives) {
      if (is_on_gpu(receive.span)) receive.span = store({receive.span});
    }
    for (LocalStep& step : middle_.local_steps) {
      if (!runs_as_it_is(step)) move_to_host(step);
    }
  }

  void append_to(Plan& plan) && {
    if (!fetches_.empty()) plan.rounds.push_back({.local_steps = std::move(fetches_)});
    plan.rounds.push_back(std::move(middle_));
    if (!stores_.empty()) {
      plan.rounds.push_back({.local_steps = std::move(stores_), .writes_output = true});
    }
    plan.bounce_count = std::max(plan.bounce_count, bounced_);
  }

 private:
  MemoryLocation location(const Span& span) const {
    if (!span.is_rank_buffer()) return {};
    return span.buffer == Buffer::kInput ? locations_[span.local_rank].in
                                         : locations_[span.local_rank].out;
  }
  bool is_on_gpu(const Span& span) const { return location(span).is_on_gpu(); }

  bool runs_as_it_is(const LocalStep& step) const {
    MemoryLocation all;
    bool has_host_rank = false;
    for (const auto* side : {&step.sources, &step.destinations}) {
      for (const Span& span : *side) {
        all = all + location(span);
        has_host_rank |= span.is_rank_buffer() && !is_on_gpu(span);
      }
    }
    if (!all.is_on_gpu()) return true;
    const bool fits = std::max(step.sources.size(), step.destinations.size()) <= max_buffers_;
    return !has_host_rank && all.is_connected() &&
           (step.kind == LocalStep::Kind::kCopy || (all.folds && fits));
  }

  void move_to_host(LocalStep& step) {
    for (Span& source : step.sources) fetch(source);
    std::vector<Span>& all = step.destinations;
    const auto on_gpus =
        std::stable_partition(all.begin(), all.end(), [&](auto& it) { return !is_on_gpu(it); });
    if (on_gpus == all.end()) return;
    *on_gpus = store({on_gpus, all.end()});
    all.erase(on_gpus + 1, all.end());
  }

  Span reserve(std::uint64_t count) {
    bounced_ += count;
    return {.buffer = Buffer::kBounce, .offset = bounced_ - count, .count = count};
  }

  /// If `span` is on a GPU, adds a copy of it into the bounce buffer, and points `span` at the
  /// copy.
  void fetch(Span& span) {
    if (!is_on_gpu(span)) return;
    const Span copy = reserve(span.count);
    fetches_.push_back({LocalStep::Kind::kCopy, {span}, {copy}});
    span = copy;
  }

  /// Adds copies from a new span of the bounce buffer to all of `destinations`, and returns that
  /// span.
  Span store(const std::vector<Span>& destinations) {
    const Span copy = reserve(destinations.front().count);
    for (const Span& span : destinations) {
      stores_.push_back({LocalStep::Kind::kCopy, {copy}, {span}});
    }
    return copy;
  }

  const std::vector<RankLocations>& locations_;
  const std::size_t max_buffers_;
  std::vector<LocalStep> fetches_;
  Round middle_;
  std::vector<LocalStep> stores_;
  std::uint64_t bounced_ = 0;
};

}  // namespace

Plan bounce_through_host(const Plan& plan, const std::vector<RankLocations>& locations,
                         std::size_t max_buffers) {
  Plan rewritten{.scratch_count = plan.scratch_count};
  for (const Round& round : plan.rounds)
    RoundRewriter(round, locations, max_buffers).append_to(rewritten);
  return rewritten;
}

}  // namespace huddle::daemon
