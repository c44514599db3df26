// Checks one node's plan against the rules that the executor relies on.
#include <algorithm>
#include <numeric>

#include "tests/daemon/algorithms/address_space.h"
#include "tests/daemon/algorithms/checker.h"

namespace huddle::daemon {
namespace {

bool any_in(const std::vector<Span>& spans, Buffer buffer) {
  return std::any_of(spans.begin(), spans.end(),
                     [&](const Span& span) { return span.buffer == buffer; });
}

class Inspector {
 public:
  Inspector(const Scenario& scenario, Node node, const Plan& plan)
      : scenario_(scenario),
        node_(node),
        local_ranks_(scenario.placement.ranks_on(node).size()),
        reduces_(scenario.traits().reduces),
        space_(scenario, node, plan.scratch_count),
        uses_(space_.size()) {}

  void inspect(const Round& round) {
    round_ = &round;
    round_began_ = step_ + 1;
    for (const Transfer& receive : round.receives) {
      begin_transfer(receive);
      write(receive.span);
    }
    for (const Transfer& send : round.sends) {
      begin_transfer(send);
      read(send.span);
      if (reduces_ && send.span.buffer == Buffer::kInput) expect_input_is_partial();
    }
    for (const LocalStep& step : plain_steps(round)) {
      ++step_;
      inspect_shape(step);
      for (const Span& source : step.sources) read(source);
      for (const Span& destination : step.destinations) write(destination);
      inspect_overlap(step);
      step.kind == LocalStep::Kind::kFold ? inspect_fold(step) : inspect_copy(step);
    }
  }

 private:
  /// Which steps used an element, in the last round that used it. Steps are numbered from 1 through
  /// the whole plan, and 0 means none.
  struct Use {
    /// The first step of that round to read or write it.
    std::uint32_t first_user = 0;
    std::uint32_t writer = 0;
  };

  void expect(bool holds, Fault fault, const char* otherwise) const {
    if (!holds) throw Violation(fault, node_, otherwise);
  }

  void begin_transfer(const Transfer& transfer) {
    ++step_;
    expect(transfer.peer != node_ &&
               index(transfer.peer) < static_cast<std::size_t>(scenario_.placement.nodes()),
           Fault::kMalformedStep, "names a peer that is not another node");
    expect(transfer.span.count <= scenario_.frame_count, Fault::kLongFrame, "has too long a frame");
  }

  void inspect_shape(const LocalStep& step) const {
    expect(!step.sources.empty() && !step.destinations.empty(), Fault::kMalformedStep,
           "has a step without sources or destinations");
    for (const auto* spans : {&step.sources, &step.destinations}) {
      for (const Span& span : *spans) {
        expect(span.count == step.sources.front().count, Fault::kMalformedStep,
               "has a step on spans of different lengths");
      }
    }
  }

  /// Workers split a step into tiles and run them in any order. So a destination must either be
  /// exactly a source, or not overlap it at all.
  void inspect_overlap(const LocalStep& step) const {
    for (const Span& destination : step.destinations) {
      const std::size_t to = space_.address(destination);
      for (const Span& source : step.sources) {
        const std::size_t from = space_.address(source);
        expect(from == to || std::max(from, to) - std::min(from, to) >= source.count, Fault::kRace,
               "has a step that races with itself");
      }
    }
  }

  void inspect_copy(const LocalStep& step) const {
    expect(step.sources.size() == 1, Fault::kMalformedStep, "copies from several sources");
    if (!reduces_) return;
    const Buffer from = step.sources.front().buffer;
    if (from == Buffer::kInput) expect_input_is_partial();
    expect(!any_in(step.destinations, from == Buffer::kOutput ? Buffer::kScratch : Buffer::kOutput),
           Fault::kWrongForm, "copies between partials and elements");
  }

  void inspect_fold(const LocalStep& step) const {
    expect(reduces_, Fault::kMalformedStep, "folds in a collective that only moves data");
    expect(!any_in(step.sources, Buffer::kOutput), Fault::kFinishedTwice, "folds a finished value");
    expect(
        !any_in(step.destinations, Buffer::kOutput) || !any_in(step.destinations, Buffer::kScratch),
        Fault::kWrongForm, "folds into partials and elements at once");
    if (any_in(step.sources, Buffer::kScratch)) {
      if (any_in(step.sources, Buffer::kInput)) expect_input_is_partial();
      return;
    }
    expect(step.sources.size() == local_ranks_, Fault::kLocalRankOrder,
           "folds only some local ranks' inputs");
    for (std::size_t local_rank = 0; local_rank < local_ranks_; ++local_rank) {
      expect(step.sources[local_rank].local_rank == local_rank, Fault::kLocalRankOrder,
             "folds inputs out of local rank order");
    }
  }

  void expect_input_is_partial() const {
    expect(local_ranks_ == 1 && scenario_.inputs_are_partials, Fault::kWrongForm,
           "takes an input for a partial");
  }

  void read(const Span& span) { use(span, false); }

  void write(const Span& span) {
    expect(span.buffer != Buffer::kInput, Fault::kWritesInput, "writes an input");
    expect(span.buffer != Buffer::kOutput || round_->writes_output, Fault::kUndeclaredOutput,
           "writes an output in a round that does not say so");
    use(span, true);
  }

  void use(const Span& span, bool writes) {
    const std::size_t begin = space_.address(span);
    for (std::size_t address = begin; address < begin + span.count; ++address) {
      Use& element = uses_[address];
      if (element.first_user < round_began_) element = {step_, 0};
      const std::uint32_t rival = writes ? element.first_user : element.writer;
      expect(rival == 0 || rival == step_, Fault::kRace, "has two steps of a round that race");
      if (writes) element.writer = step_;
    }
  }

  const Scenario& scenario_;
  Node node_;
  std::size_t local_ranks_;
  bool reduces_;
  AddressSpace space_;
  std::vector<Use> uses_;
  const Round* round_ = nullptr;
  std::uint32_t step_ = 0;
  std::uint32_t round_began_ = 0;
};

/// The most scratch that a plan may use: four slices, plus one element for each node, because a
/// range that is divided among the nodes is rounded up.
std::uint64_t scratch_limit(const Scenario& scenario) {
  // An all-to-all packs a block at most once on a node, and its counts are those of all pairs.
  if (scenario.collective == shm::Collective::kAlltoall) {
    return std::reduce(scenario.counts.begin(), scenario.counts.end());
  }
  return 4 * std::reduce(scenario.counts.begin(), scenario.counts.end()) +
         static_cast<std::uint64_t>(scenario.placement.nodes());
}

}  // namespace

void inspect(const Scenario& scenario, Node node, const Plan& plan) {
  if (plan.scratch_count > scratch_limit(scenario)) {
    throw Violation(Fault::kTooMuchScratch, node, "needs too much scratch");
  }
  Inspector inspector(scenario, node, plan);
  for (const Round& round : plan.rounds) inspector.inspect(round);
}

void check_senders(Node node, const Plan& first, const Plan& later) {
  std::vector<bool> known;
  for (const Round& round : first.rounds) {
    for (const Transfer& receive : round.receives) {
      known.resize(std::max(known.size(), index(receive.peer) + 1));
      known[index(receive.peer)] = true;
    }
  }
  for (const Round& round : later.rounds) {
    for (const Transfer& receive : round.receives) {
      if (index(receive.peer) >= known.size() || !known[index(receive.peer)]) {
        throw Violation(Fault::kNewSender, node, "has a new sender in a later slice");
      }
    }
  }
}

}  // namespace huddle::daemon
