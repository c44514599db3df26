// Runs all nodes' plans together. A send completes only once its receive is posted, so plans that
// do not deadlock here need no buffering from a transport.
#include <algorithm>
#include <numeric>
#include <tuple>
#include <unordered_set>

#include "tests/daemon/algorithms/address_space.h"
#include "tests/daemon/algorithms/checker.h"
#include "tests/daemon/algorithms/expressions.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

void expect(bool holds, Fault fault, Node node, const char* otherwise) {
  if (!holds) throw Violation(fault, node, otherwise);
}

/// What an element of memory holds: an expression over the elements at one block and offset of the
/// ranks' inputs.
struct Value {
  enum class Stage : std::uint8_t { kUnwritten, kOriginal, kPartial, kFinished };

  Expression expression{};
  std::uint32_t block = 0;
  std::uint32_t offset = 0;
  Stage stage = Stage::kUnwritten;

  auto key() const { return std::tuple(expression, block, offset, stage); }
};

/// A send and its receive.
struct Frame {
  const Span* source = nullptr;
  const Span* destination = nullptr;
  std::uint32_t sent_at_step = 0;
  /// How many of the sender and the receiver have reached the round that holds the transfer.
  int ends_ready = 0;
};

/// Pairs every send with its receive.
class Frames {
 public:
  Frames(const std::vector<Plan>& plans, bool reduces)
      : nodes_(plans.size()), starts_(nodes_ * nodes_ + 1) {
    for_each(plans, &Round::sends,
             [&](Node from, const Transfer& send) { ++starts_[link(from, send.peer) + 1]; });
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    frames_.resize(starts_.back());

    for_each(plans, &Round::sends, [&](Node from, const Transfer& send) {
      Frame& frame = at(from, send.peer, send.tag);
      expect(frame.source == nullptr, Fault::kUnmatchedFrame, from, "sends a tag twice");
      frame.source = &send.span;
    });
    for_each(plans, &Round::receives, [&](Node to, const Transfer& receive) {
      Frame& frame = at(receive.peer, to, receive.tag);
      expect(frame.destination == nullptr, Fault::kUnmatchedFrame, to, "receives a tag twice");
      frame.destination = &receive.span;
      expect(frame.source->count == receive.span.count, Fault::kWrongLength, to,
             "expects a frame of another length");
      expect(!reduces || (frame.source->buffer == Buffer::kOutput) ==
                             (receive.span.buffer == Buffer::kOutput),
             Fault::kWrongForm, to, "receives partials as elements, or elements as partials");
    });
    for_each(plans, &Round::sends, [&](Node from, const Transfer& send) {
      expect(at(from, send.peer, send.tag).destination != nullptr, Fault::kUnmatchedFrame, from,
             "sends a frame that is never received");
    });
  }

  Frame& at(Node from, Node to, std::uint32_t tag) {
    const std::size_t place = std::size_t{starts_[link(from, to)]} + tag;
    expect(place < starts_[link(from, to) + 1], Fault::kUnmatchedFrame, from,
           "sends fewer frames than their tags say");
    return frames_[place];
  }

 private:
  static void for_each(const std::vector<Plan>& plans, std::vector<Transfer> Round::*transfers,
                       const auto& visit) {
    for (std::size_t node = 0; node < plans.size(); ++node) {
      for (const Round& round : plans[node].rounds) {
        for (const Transfer& transfer : round.*transfers) visit(static_cast<Node>(node), transfer);
      }
    }
  }

  std::size_t link(Node from, Node to) const { return index(from) * nodes_ + index(to); }

  std::size_t nodes_;
  std::vector<std::uint32_t> starts_;
  std::vector<Frame> frames_;
};

/// The memory and the progress of one node as it runs its plan.
struct NodeState {
  NodeState(const Scenario& scenario, Node id, const Plan& its_plan)
      : node(id),
        ranks(scenario.placement.ranks_on(id)),
        plan(its_plan),
        space(scenario, id, its_plan.scratch_count),
        memory(space.size()) {
    space.for_each_block(Buffer::kInput, [&](const Span& block) {
      Value* values = at(block);
      for (std::uint32_t i = 0; i < block.count; ++i) {
        values[i] = {static_cast<Expression>(ranks[block.local_rank]), block.block, i,
                     Value::Stage::kOriginal};
      }
    });
  }

  Value* at(const Span& span) { return memory.data() + space.address(span); }

  const Value* read(const Span& span) {
    const Value* values = at(span);
    for (std::size_t i = 0; i < span.count; ++i) {
      expect(values[i].stage != Value::Stage::kUnwritten, Fault::kUnwritten, node,
             "reads what nothing has written");
      expect(
          span.buffer != Buffer::kInput ||
              values[i].key() == std::tuple(static_cast<Expression>(ranks[span.local_rank]),
                                            span.block, span.offset + i, Value::Stage::kOriginal),
          Fault::kOverwrittenInput, node, "reads an input that it has overwritten in place");
    }
    return values;
  }

  Node node;
  const std::vector<Rank>& ranks;
  const Plan& plan;
  AddressSpace space;
  std::vector<Value> memory;

  std::size_t next_round = 0;
  std::size_t open_transfers = 0;
  /// The communication step at which the current round ends, as far as is known yet. It is counted
  /// as if sends did not wait for their receives.
  std::uint32_t step = 0;
  std::uint64_t sent = 0;
  std::vector<Value> received;
};

class Simulation {
 public:
  Simulation(const Scenario& scenario, const std::vector<Plan>& plans)
      : scenario_(scenario),
        frames_(plans, scenario.traits().reduces),
        expressions_(scenario.placement.ranks()) {
    states_.reserve(plans.size());
    for (const Plan& plan : plans) {
      runnable_.push_back(static_cast<Node>(states_.size()));
      states_.emplace_back(scenario, runnable_.back(), plan);
    }
  }

  Cost run() {
    while (!runnable_.empty()) {
      NodeState& state = states_[index(runnable_.back())];
      runnable_.pop_back();
      if (state.next_round < state.plan.rounds.size()) start_round(state);
    }
    for (const NodeState& state : states_) {
      expect(state.open_transfers == 0, Fault::kDeadlock, state.node, "waits for ever");
    }

    Cost cost;
    for (NodeState& state : states_) {
      check_outputs(state);
      check_no_duplicate_receives(state);
      cost.steps = std::max<std::uint64_t>(cost.steps, state.step);
      cost.sent = std::max(cost.sent, state.sent);
      cost.received = std::max<std::uint64_t>(cost.received, state.received.size());
    }
    return cost;
  }

 private:
  // `inspect` has shown that the steps of a round do not race, so running them in one order is
  // enough.
  void start_round(NodeState& state) {
    const Round& round = state.plan.rounds[state.next_round++];
    for (const LocalStep& step : plain_steps(round)) compute(state, step);
    state.open_transfers = round.sends.size() + round.receives.size();
    if (state.open_transfers == 0) return runnable_.push_back(state.node);

    const std::uint32_t step = ++state.step;
    for (const Transfer& send : round.sends) {
      Frame& frame = frames_.at(state.node, send.peer, send.tag);
      frame.sent_at_step = step;
      if (++frame.ends_ready == 2) deliver(frame, state, states_[index(send.peer)]);
    }
    for (const Transfer& receive : round.receives) {
      Frame& frame = frames_.at(receive.peer, state.node, receive.tag);
      if (++frame.ends_ready == 2) deliver(frame, states_[index(receive.peer)], state);
    }
  }

  void deliver(const Frame& frame, NodeState& from, NodeState& to) {
    const Value* values = from.read(*frame.source);
    const std::uint64_t count = frame.source->count;
    std::copy_n(values, count, to.at(*frame.destination));
    to.received.insert(to.received.end(), values, values + count);
    from.sent += count;
    to.step = std::max(to.step, frame.sent_at_step);
    for (NodeState* end : {&from, &to}) {
      if (--end->open_transfers == 0) runnable_.push_back(end->node);
    }
  }

  void compute(NodeState& state, const LocalStep& step) {
    sources_.clear();
    for (const Span& span : step.sources) sources_.push_back(state.read(span));
    results_.assign(sources_.front(), sources_.front() + step.sources.front().count);
    if (step.kind == LocalStep::Kind::kFold) {
      const bool finishes = step.destinations.front().buffer == Buffer::kOutput;
      for (std::size_t i = 0; i < results_.size(); ++i) {
        Value& result = results_[i];
        operands_.clear();
        for (const Value* source : sources_) {
          expect(source[i].block == result.block && source[i].offset == result.offset,
                 Fault::kMisplaced, state.node, "folds elements from different places");
          operands_.push_back(source[i].expression);
        }
        result.expression = expressions_.fold(operands_);
        result.stage = finishes ? Value::Stage::kFinished : Value::Stage::kPartial;
      }
    }
    for (const Span& span : step.destinations) {
      std::copy(results_.begin(), results_.end(), state.at(span));
    }
  }

  void check_outputs(NodeState& state) {
    const shm::Traits& traits = scenario_.traits();
    state.space.for_each_block(Buffer::kOutput, [&](const Span& output) {
      const auto rank = static_cast<std::uint32_t>(state.ranks[output.local_rank]);
      const std::uint32_t block =
          scenario_.collective == Collective::kAlltoall ? rank : output.block;
      const Expression origin{traits.root_in ? static_cast<std::uint32_t>(scenario_.root)
                                             : output.block};
      const Value* values = state.read(output);
      for (std::uint32_t i = 0; i < output.count; ++i) {
        expect(values[i].block == block && values[i].offset == i &&
                   (traits.reduces || values[i].expression == origin),
               Fault::kMisplaced, state.node, "ends with an element in the wrong place");
        if (traits.reduces) check_reduction(state.node, values[i]);
      }
    });
  }

  void check_reduction(Node node, const Value& value) {
    expect(value.stage == Value::Stage::kFinished, Fault::kUnfinished, node,
           "ends with an element that is not finished");
    if (complete_.insert(value.expression).second) check_contributions(node, value.expression);
    if (scenario_.collective == Collective::kAllreduce) {
      if (value.offset == first_results_.size()) first_results_.push_back(value.expression);
      expect(value.expression == first_results_[value.offset], Fault::kDifferentOrder, node,
             "reduces in another order than node 0");
    }
  }

  void check_contributions(Node node, Expression expression) const {
    const Placement& placement = scenario_.placement;
    const std::vector<Rank> ranks = expressions_.contributions(expression);
    std::vector<bool> seen(static_cast<std::size_t>(placement.ranks()));
    for (const Rank rank : ranks) {
      expect(!seen[index(rank)], Fault::kRepeatedContribution, node, "counts a rank twice");
      seen[index(rank)] = true;
    }
    expect(ranks.size() == seen.size(), Fault::kLostContribution, node, "leaves a rank out");

    const huddle_algorithm promises_node_order = scenario_.collective == Collective::kAllreduce
                                                     ? HUDDLE_ALGORITHM_RING
                                                     : HUDDLE_ALGORITHM_DIRECT;
    const auto by_node = [&](Rank a, Rank b) {
      return placement.node_of(a) < placement.node_of(b);
    };
    expect(scenario_.choice.algorithm != promises_node_order ||
               std::is_sorted(ranks.begin(), ranks.end(), by_node),
           Fault::kNodeOrder, node, "does not fold in node order");
  }

  void check_no_duplicate_receives(NodeState& state) const {
    std::vector<Value>& values = state.received;
    std::sort(values.begin(), values.end(),
              [](const Value& a, const Value& b) { return a.key() < b.key(); });
    for (std::size_t i = 0; i < values.size(); ++i) {
      const bool is_own =
          values[i].stage == Value::Stage::kOriginal &&
          scenario_.placement.node_of(static_cast<Rank>(values[i].expression)) == state.node;
      expect(!is_own && (i == 0 || values[i].key() != values[i - 1].key()), Fault::kReceivedTwice,
             state.node, "receives an element that it already has");
    }
  }

  const Scenario& scenario_;
  Frames frames_;
  Expressions expressions_;
  std::vector<NodeState> states_;
  /// Nodes that are between rounds.
  std::vector<Node> runnable_;
  /// The expressions that have been found to include every rank exactly once.
  std::unordered_set<Expression> complete_;
  /// The result of an allreduce on the first rank, by offset. Every other rank's must be the same.
  std::vector<Expression> first_results_;

  // `compute` reuses these, to avoid allocating for each step.
  std::vector<const Value*> sources_;
  std::vector<Expression> operands_;
  std::vector<Value> results_;
};

}  // namespace

Cost check(const Scenario& scenario, const std::vector<Plan>& plans) {
  for (std::size_t node = 0; node < plans.size(); ++node) {
    inspect(scenario, static_cast<Node>(node), plans[node]);
  }
  return Simulation(scenario, plans).run();
}

}  // namespace huddle::daemon
