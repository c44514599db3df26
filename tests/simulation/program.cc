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
  if (range < 8) return pick(2) == 0 ? pick(4) : pick(64);  // Fits in a lane header, or nearly.
  if (range < 22) return pick(4000);                        // One chunk, or an eager send.
  if (range < 27) return 4200 + pick(40'000);               // A send of one fragment, eager or not.
  if (range < 30) return 60'000 + pick(80'000);             // A few chunks or fragments.
  return 270'000 + pick(70'000);  // More of them than the staging window holds.
}

bool has_blocks(const Collective& collective) {
  return std::max(collective.in, collective.out) >= Collective::kAllBlocks;
}

Program::Step some_collective(std::size_t ranks) {
  Program::Step step{.collective = &kCollectives[pick(3) == 0 ? 0 : pick(kCollectives.size())],
                     .count = some_count(),
                     .root = pick(ranks)};
  if (has_blocks(*step.collective) && step.count > 4000) step.count /= ranks;
  if (has_blocks(*step.collective) && pick(2) == 0) step.unevenness = 1 + pick(1000);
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
/// runs wrap round the lane's ring of 128 headers and its ring of 8,192 timing records.
std::size_t some_repeats(const Program::Step& step, std::size_t ranks) {
  if (step.collective == nullptr || step.count > 50'000 || pick(2) == 0) return 1;
  if (step.count < 4 && ranks == 2 && pick(12) == 0) return 8300;
  return step.count < 4 && ranks <= 4 && pick(8) == 0 ? 140 : 2 + pick(5);
}

}  // namespace

Program::Program(std::size_t its_ranks, bool with_sends)
    : ranks(its_ranks), rank_without_lane(pick(6 * its_ranks)) {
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

std::size_t Program::Step::count_of(std::size_t rank, std::size_t block, bool is_input) const {
  if (unevenness == 0) return count;
  const bool is_pair = collective->kind == Collective::kAlltoall;
  const std::size_t from = !is_pair || !is_input ? block : rank;
  const std::size_t to = !is_pair ? 0 : is_input ? block : rank;
  // Some ranks send only a few words, while the others' blocks may be large.
  if (is_pair && (unevenness + from) % 3 == 0) return (unevenness + to) % 4;
  return std::array{count, count / 2, std::size_t{0}, count + 3,
                    count / 50}[(unevenness + from + 3 * to) % 5];
}

std::size_t Program::bytes_of(const Step& step, std::size_t rank) const {
  std::size_t in = 0;
  std::size_t out = 0;
  for (std::size_t block = 0; block < (has_blocks(*step.collective) ? ranks : 1); ++block) {
    in += step.count_of(rank, block, /*is_input=*/true);
    out += step.count_of(rank, block, /*is_input=*/false);
  }
  return std::max(in, out) * sizeof(std::uint32_t);
}

std::vector<const Program::Step*> Program::lane_steps() const {
  const auto is_willing = [this](const Step& step, std::size_t rank) {
    return step.unevenness != 0 || bytes_of(step, rank) <= 128 << 10 ||
           (step.shared_memory_ranks >> rank & 1) == 0;
  };
  std::vector<const Step*> found;
  for (const Step& step : steps) {
    bool takes_lane =
        step.collective != nullptr && step.error == Error::kNone && rank_without_lane >= ranks;
    for (std::size_t rank = 0; takes_lane && rank < ranks; ++rank)
      takes_lane = is_willing(step, rank);
    if (takes_lane) found.push_back(&step);
  }
  return found;
}

std::string Program::describe() const {
  std::string text =
      rank_without_lane < ranks ? concat(", lane off on rank ", rank_without_lane) : "";
  std::string previous;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    std::string line;
    if (step.collective != nullptr) {
      line = concat(step.collective->name, " of ", step.count, ", root ", step.root,
                    ", unevenness ", step.unevenness, "; ");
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
