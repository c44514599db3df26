#include "shm/collective/signature.h"

#include <algorithm>
#include <array>

namespace huddle::shm {
namespace {

constexpr std::array kAllreduces{HUDDLE_ALGORITHM_RING, HUDDLE_ALGORITHM_RING_CHUNKED,
                                 HUDDLE_ALGORITHM_HALVING_DOUBLING,
                                 HUDDLE_ALGORITHM_RECURSIVE_DOUBLING, HUDDLE_ALGORITHM_BCUBE};
constexpr std::array kRooted{HUDDLE_ALGORITHM_TREE, HUDDLE_ALGORITHM_CHAIN};
constexpr std::array kAllgathers{HUDDLE_ALGORITHM_RING, HUDDLE_ALGORITHM_BRUCK};
constexpr std::array kReduceScatters{HUDDLE_ALGORITHM_RING, HUDDLE_ALGORITHM_DIRECT};
constexpr std::array kDirect{HUDDLE_ALGORITHM_DIRECT};
constexpr std::array kDissemination{HUDDLE_ALGORITHM_DISSEMINATION};
constexpr std::array kDoubling{HUDDLE_ALGORITHM_RECURSIVE_DOUBLING};

constexpr Side kNone = Side::kNone;
constexpr Side kWhole = Side::kWhole;
constexpr Side kOwn = Side::kOwnBlock;
constexpr Side kAll = Side::kAllBlocks;

// Name, input, output, root's input only, root's output only, reduces, algorithms.
constexpr std::array kCollectives{
    Traits{"barrier", kNone, kNone, false, false, false, kDissemination},
    Traits{"allreduce", kWhole, kWhole, false, false, true, kAllreduces},
    Traits{"reduce", kWhole, kWhole, false, true, true, kRooted},
    Traits{"broadcast", kWhole, kWhole, true, false, false, kRooted},
    Traits{"allgather", kOwn, kAll, false, false, false, kAllgathers},
    Traits{"gather", kOwn, kAll, false, true, false, kDirect},
    Traits{"scatter", kAll, kOwn, true, false, false, kDirect},
    Traits{"reduce_scatter", kAll, kOwn, false, false, true, kReduceScatters},
    Traits{"alltoall", kAll, kAll, false, false, false, kDirect},
    Traits{"sparse_allreduce", kNone, kNone, false, false, true, kDoubling},
};

/// Indexed by the value of huddle_algorithm.
constexpr auto kAlgorithmNames = std::to_array<std::string_view>(
    {"auto", "ring_chunked", "recursive_doubling", "ring", "halving_doubling", "bcube", "tree",
     "chain", "bruck", "direct", "dissemination"});

}  // namespace

std::span<const Traits> all_collectives() { return kCollectives; }

static_assert(is_valid(Collective{kCollectives.size() - 1}) &&
              !is_valid(Collective{kCollectives.size()}));

const Traits& traits(Collective collective) {
  return kCollectives.at(static_cast<std::size_t>(collective));
}

std::string_view name(Collective collective) {
  return is_valid(collective) ? traits(collective).name : std::string_view();
}

std::string_view name(huddle_algorithm algorithm) {
  const auto number = static_cast<std::size_t>(algorithm);
  return number < kAlgorithmNames.size() ? kAlgorithmNames[number] : std::string_view();
}

std::string algorithms_of(Collective collective) {
  const auto known = traits(collective).algorithms;
  std::string text = "auto";
  for (const huddle_algorithm algorithm : known) {
    text.append(algorithm == known.back() ? " or " : ", ").append(name(algorithm));
  }
  return text;
}

bool AlgorithmChoice::suits(Collective collective) const {
  if (!is_valid(collective)) return false;
  const auto known = traits(collective).algorithms;
  return (algorithm == HUDDLE_ALGORITHM_BCUBE ? base >= 2 && base <= kMaxBase : base == 0) &&
         (algorithm == HUDDLE_ALGORITHM_AUTO ||
          std::find(known.begin(), known.end(), algorithm) != known.end());
}

}  // namespace huddle::shm
