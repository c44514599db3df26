#include "tests/simulation/program.h"

#include <algorithm>

#include "base/text.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using Collective = Program::Collective;

constexpr auto kCollectives = [] {
  using enum Collective::Kind;
  using enum Collective::Side;
  return std::to_array<Collective>({
      {kAllreduce, "allreduce", kOneBlock, kOneBlock, true},
      {kReduce, "reduce", kOneBlock, kOneBlockOnRoot, true},
      {kBroadcast, "broadcast", kOneBlockOnRoot, kOneBlock},
      {kAllgather, "allgather", kOneBlock, kAllBlocks},
      {kGather, "gather", kOneBlock, kAllBlocksOnRoot},
      {kScatter, "scatter", kAllBlocksOnRoot, kOneBlock},
      {kReduceScatter, "reduce_scatter", kAllBlocks, kOneBlock, true},
      {kAlltoall, "alltoall", kAllBlocks, kAllBlocks},
      {kBarrier, "barrier", kNone, kNone},
  });
}();

/// A count of words, from one of the ranges that take different paths. Large counts are rare,
/// because they take most of the time.
std::size_t some_count() {
  const std::size_t range = pick(32);
  if (range < 8) return pick(4);                 // Fits in a lane header, or nearly.
  if (range < 22) return pick(4000);             // One chunk, or an eager send.
  if (range < 27) return 4200 + pick(40'000);    // A rendezvous send of one fragment.
  if (range < 30) return 60'000 + pick(80'000);  // A few chunks or fragments.
  return 270'000 + pick(70'000);                 // More of them than the staging window holds.
}

bool has_blocks(const Collective& collective) {
  return std::max(collective.in, collective.out) >= Collective::kAllBlocks;
}

Program::Step some_collective(std::size_t ranks) {
  Program::Step step{.collective = &kCollectives[pick(3) == 0 ? 0 : pick(kCollectives.size())],
                     .count = some_count(),
                     .root = pick(ranks)};
  if (has_blocks(*step.collective) && step.count > 4000) step.count /= ranks;
  if (step.collective->kind == Collective::kBarrier) step.count = 0;
  return step;
}

/// A step's tags are its own, or a receive from any source could match a send of the next step.
Program::Step some_sends(std::size_t ranks, std::size_t number) {
  Program::Step step;
  const std::size_t busy_receiver = pick(ranks);
  for (std::size_t i = 0, tags = 1 + pick(3); i < tags; ++i) {
    Program::Traffic traffic{.receiver = pick(2) == 0 ? busy_receiver : pick(ranks),
                             .tag = static_cast<std::int64_t>((number << 40) + i) - 1,
                             .count = some_count()};
    // A flood overflows the queues between a rank and its daemon, and its eager buffers.
    const bool is_flood = traffic.count < 4 && pick(12) == 0;
    const std::size_t busy_sender = pick(ranks);
    traffic.senders.resize(is_flood ? 150 : 1 + pick(traffic.count > 50'000 ? 2 : 4));
    for (std::size_t& sender : traffic.senders) sender = pick(2) == 0 ? busy_sender : pick(ranks);
    traffic.named = pick(traffic.senders.size() + 1);
    step.traffic.push_back(std::move(traffic));
  }
  return step;
}

/// How often in a row a program makes a call. Repeats take the library's cached fast path, and long
/// runs wrap round the lane's ring of 128 headers and its ring of 1,024 timing records.
std::size_t some_repeats(const Program::Step& step, std::size_t ranks) {
  if (step.collective == nullptr || step.count > 50'000 || pick(2) == 0) return 1;
  if (step.count < 4 && ranks == 2 && pick(4) == 0) return 1100;
  return step.count < 4 && ranks <= 4 && pick(8) == 0 ? 140 : 2 + pick(5);
}

}  // namespace

Program::Program(std::size_t its_ranks, bool with_sends) : ranks(its_ranks) {
  for (std::size_t left = 2 + pick(5); left != 0; --left) {
    Step step = with_sends && pick(3) != 0 ? some_sends(ranks, left) : some_collective(ranks);
    step.shared_memory_ranks = std::array{0U, ~0U, static_cast<unsigned>(random()())}[pick(3)];
    steps.insert(steps.end(), with_sends ? 1 : some_repeats(step, ranks), step);
  }

  Step& step = steps[pick(steps.size())];
  step.erring_rank = step.collective != nullptr ? pick(ranks) : step.traffic[0].senders[0];
  if (step.collective != nullptr && pick(8) == 0) {
    step.error = Error::kBadArgument;
  } else if (step.collective != &kCollectives.back() && pick(8) == 0) {
    step.error = Error::kMismatch;
    // The barrier keeps ranks that have no part in the mismatch from finishing without noticing it.
    steps.push_back({.collective = &kCollectives.back()});
  }
}

const Program::Step* Program::mismatch() const {
  const auto found = std::ranges::find(steps, Error::kMismatch, &Step::error);
  return found != steps.end() ? &*found : nullptr;
}

bool Program::has_sends() const {
  return std::ranges::any_of(steps, [](const Step& it) { return it.collective == nullptr; });
}

std::size_t Program::bytes_of(const Step& step) const {
  return step.count * sizeof(std::uint32_t) * (has_blocks(*step.collective) ? ranks : 1);
}

std::vector<const Program::Step*> Program::lane_steps() const {
  std::vector<const Step*> found;
  for (const Step& step : steps) {
    if (step.collective == nullptr || step.error != Error::kNone) continue;
    const bool are_all_private = step.shared_memory_ranks % (1U << ranks) == 0;
    if (bytes_of(step) <= 128 << 10 || are_all_private) found.push_back(&step);
  }
  return found;
}

std::string Program::describe() const {
  std::string text;
  std::string previous;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    std::string line;
    if (step.collective != nullptr) {
      line = concat(step.collective->name, " of ", step.count, ", root ", step.root, "; ");
    }
    for (const Traffic& traffic : step.traffic) {
      line += concat(traffic.count, " words to ", traffic.receiver, " from ");
      for (const std::size_t sender : traffic.senders) line += concat(sender);
      line += concat(", ", traffic.named, " named; ");
    }
    line += concat("shared memory mask ", step.shared_memory_ranks % (1U << ranks));
    if (step.error != Error::kNone) {
      line += concat(step.error == Error::kMismatch ? "; mismatch" : "; bad argument", " by rank ",
                     step.erring_rank);
    }
    if (std::exchange(previous, line) != line) text += concat("\nfrom step ", i, ": ", line);
  }
  return text;
}

}  // namespace huddle::simulation
