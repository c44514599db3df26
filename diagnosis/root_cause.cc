#include "diagnosis/root_cause.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace huddle::diagnosis {
namespace {

using Call = WaitGraph::Call;
using Culprit = RootCause::Culprit;
using Edge = WaitGraph::Edge;
using Fault = WaitGraph::Fault;

bool is_receive(const Edge& edge) { return edge.call->info.op == shm::Op::kReceive; }

/// Whether the rank's program may be busy with something else during this wait.
bool is_in_background(const Edge& edge) {
  return edge.waiter != shm::Waiter::kForeground && !edge.has_failed;
}

/// A blocker that a search has reached, and the wait through which it did.
struct Step {
  const Edge* edge = nullptr;
  WaitGraph::Blocker blocker;

  Culprit as_culprit() const { return {blocker.rank, blocker.fault, edge->call->info, edge->rank}; }
};

class Search {
 public:
  Search(const JobIndex& index, const WaitGraph& graph) : index_(index), graph_(graph) {}

  /// `starts` has the oldest first.
  RootCause run(const std::vector<const Edge*>& starts) const {
    // A receive that idles must not hide one that is stuck.
    constexpr std::size_t kMaxReceivesTried = 64;
    RootCause cause;
    std::vector<Step> steps;
    std::tie(cause, steps) = trace(*starts.front());
    for (std::size_t i = 1; cause.is_idle && i < std::min(starts.size(), kMaxReceivesTried); ++i) {
      auto other = trace(*starts[i]);
      if (!other.first.is_idle) std::tie(cause, steps) = std::move(other);
    }

    // Ranks that hold up only the job's other waits come after those of the oldest.
    if (!cause.is_cycle) {
      for (const Step& step : roots_among(reach(starts))) {
        if (step.blocker.fault != Fault::kUnderWay) steps.push_back(step);
      }
    }
    std::set<std::int32_t> named;
    for (const Step& step : steps) {
      if (named.insert(step.blocker.rank).second) cause.culprits.push_back(step.as_culprit());
    }
    add_victims(cause, named);
    return cause;
  }

 private:
  /// The cause of one wait, without its culprits and victims, and the steps to those culprits.
  std::pair<RootCause, std::vector<Step>> trace(const Edge& start) const {
    RootCause cause{.waited = start.age};
    const std::vector<Step> reached = reach({&start});
    std::vector<Step> steps = roots_among(reached);
    cause.is_cycle = steps.empty();
    if (cause.is_cycle) {
      steps = shortest_cycle(reached.front().blocker.rank);
      cause.is_first_in_background =
          leads_to_background(steps.front()) &&
          !std::ranges::all_of(steps, [&](const Step& it) { return leads_to_background(it); });
    }
    if (is_receive(start)) judge_receives(steps, cause);
    return {std::move(cause), std::move(steps)};
  }

  /// Whether the rank that a step of a cycle leads to waits only in the background.
  bool leads_to_background(const Step& step) const {
    return is_in_background(graph_.waits().at(step.blocker.rank).front());
  }

  /// Every step that can be reached from these waits, breadth first.
  std::vector<Step> reach(std::vector<const Edge*> queue) const {
    std::vector<Step> steps;
    std::set<const Call*> seen_calls;
    std::set<std::int32_t> seen_ranks;
    for (std::size_t next = 0; next < queue.size(); ++next) {
      const Edge* edge = queue[next];
      if (!seen_calls.insert(edge->call).second) continue;
      for (const WaitGraph::Blocker& blocker : edge->call->blockers) {
        steps.push_back({edge, blocker});
        if (graph_.is_root(blocker) || !seen_ranks.insert(blocker.rank).second) continue;
        for (const Edge& onward : graph_.waits().at(blocker.rank)) queue.push_back(&onward);
      }
    }
    return steps;
  }

  /// The steps that end a path, the likeliest cause first.
  std::vector<Step> roots_among(std::vector<Step> steps) const {
    std::erase_if(steps, [&](const Step& it) { return !graph_.is_root(it.blocker); });
    if (steps.empty()) return steps;
    // The search may have passed by the first call that a root holds up.
    std::set<std::int32_t> roots;
    for (const Step& step : steps) roots.insert(step.blocker.rank);
    std::set<const Call*> seen;
    for (const Step& step : steps) seen.insert(step.edge->call);
    for (const auto& [rank, edges] : graph_.waits()) {
      for (const Edge& edge : edges) {
        if (!seen.insert(edge.call).second) continue;
        for (const WaitGraph::Blocker& blocker : edge.call->blockers) {
          if (roots.contains(blocker.rank) && graph_.is_root(blocker))
            steps.push_back({&edge, blocker});
        }
      }
    }
    // The root that has made the fewest collectives has been stuck for longest. The call that it
    // should make next is the one whose waiter has made the fewest. Ages count only if they differ
    // much, because each node measures them at another moment, and the answer must not flicker.
    std::int64_t oldest = 0;
    for (const Step& step : steps) oldest = std::max(oldest, step.edge->age);
    std::ranges::stable_sort(steps, {}, [&](const Step& it) {
      const JobIndex::Rank* root = index_.find(it.blocker.rank);
      return std::tuple(it.blocker.fault, is_ordinary(it), root != nullptr ? root->collectives : 0,
                        it.blocker.rank, is_receive(*it.edge), it.edge->age < oldest / 2,
                        index_.ranks.at(it.edge->rank).collectives, it.edge->rank);
    });
    return steps;
  }

  /// Whether nothing is wrong with the rank, except that it has not made its call.
  bool is_ordinary(const Step& step) const {
    if (step.blocker.fault != Fault::kAbsent) return false;
    const shm::JobRank& process = *index_.ranks.at(step.blocker.rank).process;
    return !process.is_gone && process.state != ProcessState::kStopped;
  }

  /// The shortest way from a rank back to itself, or nothing.
  std::vector<Step> cycle_through(std::int32_t rank) const {
    std::vector<const Edge*> starts;
    for (const Edge& edge : graph_.waits().at(rank)) starts.push_back(&edge);
    std::map<std::int32_t, Step> first_to;
    for (const Step& step : reach(starts)) first_to.emplace(step.blocker.rank, step);
    std::vector<Step> cycle;
    for (auto at = first_to.find(rank); at != first_to.end();) {
      cycle.push_back(at->second);
      at = at->second.edge->rank != rank ? first_to.find(at->second.edge->rank) : first_to.end();
    }
    std::ranges::reverse(cycle);
    return cycle;
  }

  /// Every rank that can be reached from this one waits, so a walk must come round.
  std::vector<Step> shortest_cycle(std::int32_t rank) const {
    constexpr std::size_t kMaxTries = 8;
    for (std::set<std::int32_t> seen; seen.insert(rank).second;) {
      rank = graph_.waits().at(rank).front().call->blockers.front().rank;
    }
    std::vector<Step> best = cycle_through(rank);
    for (std::size_t i = 0; i < std::min(best.size(), kMaxTries); ++i) {
      std::vector<Step> other = cycle_through(best[i].blocker.rank);
      if (other.size() < best.size()) best = std::move(other);
    }
    // A rank whose program is not waiting could end the cycle. Failing that, a cycle with a receive
    // in it most often comes from a send that was skipped.
    const auto first = std::ranges::min_element(best, {}, [&](const Step& it) {
      return std::tuple(!leads_to_background(it), !is_receive(*it.edge), it.edge->rank);
    });
    std::rotate(best.begin(), first, best.end());
    return best;
  }

  /// A receive may rightly wait for hours. It cannot if its sender is stopped or gone, or if the
  /// programs of a cycle are all held up by receives.
  void judge_receives(const std::vector<Step>& steps, RootCause& cause) const {
    if (!cause.is_cycle) {
      cause.is_idle = is_ordinary(steps.front());
      return;
    }
    for (const Step& step : steps) {
      cause.is_idle |= is_in_background(*step.edge);
      cause.waited = std::min(cause.waited, step.edge->age);
    }
  }

  void add_victims(RootCause& cause, std::set<std::int32_t> seen) const {
    std::map<std::int32_t, std::vector<const Call*>> held_up_by;
    std::map<const Call*, std::vector<const Edge*>> edges_of;
    for (const auto& [rank, edges] : graph_.waits()) {
      for (const Edge& edge : edges) edges_of[edge.call].push_back(&edge);
    }
    for (const auto& [rank, edges] : graph_.waits()) {
      for (const Edge& edge : edges) {
        if (edges_of.at(edge.call).front() != &edge) continue;
        for (const auto& blocker : edge.call->blockers)
          held_up_by[blocker.rank].push_back(edge.call);
      }
    }
    std::vector<std::int32_t> queue;
    queue.reserve(cause.culprits.size());
    for (const Culprit& culprit : cause.culprits) queue.push_back(culprit.rank);
    for (std::size_t next = 0; next < queue.size(); ++next) {
      const std::int32_t blocker = queue[next];
      for (const Call* call : held_up_by[blocker]) {
        for (const Edge* edge : std::exchange(edges_of.at(call), {})) {
          if (!seen.insert(edge->rank).second) continue;
          cause.victims.push_back({edge->rank, call->info, blocker});
          cause.victims.back().call.age = edge->age;
          queue.push_back(edge->rank);
        }
      }
    }
  }

  const JobIndex& index_;
  const WaitGraph& graph_;
};

/// The waits that `counts` accepts, the oldest first. Receives count only if there is no other.
std::vector<const Edge*> choose_starts(const WaitGraph& graph, const auto& counts) {
  std::vector<const Edge*> starts;
  for (const auto& [rank, edges] : graph.waits()) {
    for (const Edge& edge : edges) {
      if (counts(edge)) starts.push_back(&edge);
    }
  }
  const auto receives = [](const Edge* it) { return is_receive(*it); };
  if (!std::ranges::all_of(starts, receives)) std::erase_if(starts, receives);
  std::ranges::stable_sort(starts, std::greater(), &Edge::age);
  return starts;
}

std::optional<RootCause> follow(const JobIndex& index, const auto& counts) {
  constexpr std::int64_t kSecond = 1'000'000'000;
  WaitGraph graph(index);
  const std::vector<const Edge*> starts = choose_starts(graph, counts);
  if (starts.empty()) return std::nullopt;
  const std::int64_t oldest = starts.front()->age;
  graph.drop_younger_than(std::min(oldest / 10, kSecond));
  return Search(index, graph).run(choose_starts(graph, counts));
}

}  // namespace

std::optional<RootCause> find_root_cause(const JobIndex& index, Calls calls) {
  return follow(index, [&](const Edge& it) {
    return it.age >= RootCause::kLeastWait && (!it.has_failed || calls == Calls::kPendingOrFailed);
  });
}

std::optional<RootCause> find_root_cause_in(const JobIndex& index, const std::string& group_id) {
  return follow(index, [&](const Edge& it) { return it.call->info.group_id == group_id; });
}

}  // namespace huddle::diagnosis
