// The built-in table that says which algorithm auto stands for.
#include <algorithm>
#include <array>

#include "daemon/algorithms/plan_params.h"

namespace huddle::daemon {
namespace {

using shm::Collective;
using shm::Rule;

constexpr std::uint64_t kKiB = 1024;
constexpr std::uint64_t kMiB = 1024 * kKiB;
constexpr std::uint64_t kAnySize = Rule().max_bytes;
constexpr std::uint32_t kAnyNodes = Rule().max_nodes;

// A row is a collective, a size limit, a limit on the number of nodes, and the algorithm. The first
// row that fits a call applies. docs/algorithms.md gives the reasons for the limits.
constexpr std::array kRules{
    // On two nodes both algorithms send the same bytes, and the ring saves only half of the
    // reducing.
    Rule{Collective::kAllreduce, 256 * kKiB, 2, {HUDDLE_ALGORITHM_RECURSIVE_DOUBLING}},
    Rule{Collective::kAllreduce, 64 * kKiB, kAnyNodes, {HUDDLE_ALGORITHM_RECURSIVE_DOUBLING}},
    Rule{Collective::kAllreduce, kAnySize, 8, {HUDDLE_ALGORITHM_RING_CHUNKED}},
    Rule{Collective::kAllreduce, 512 * kKiB, kAnyNodes, {HUDDLE_ALGORITHM_HALVING_DOUBLING}},
    Rule{Collective::kAllreduce, kAnySize, 32, {HUDDLE_ALGORITHM_RING_CHUNKED}},
    Rule{Collective::kAllreduce, 2 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_HALVING_DOUBLING}},
    // On more nodes, a ring cuts even the largest slice into chunks that are mostly latency.
    Rule{Collective::kAllreduce, kAnySize, 128, {HUDDLE_ALGORITHM_RING_CHUNKED}},
    Rule{Collective::kAllreduce, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_HALVING_DOUBLING}},

    // A chain is faster once the call has enough slices to fill its pipeline.
    Rule{Collective::kReduce, 2 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kReduce, kAnySize, 4, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kReduce, 8 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kReduce, kAnySize, 8, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kReduce, 16 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kReduce, kAnySize, 16, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kReduce, 128 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kReduce, kAnySize, 256, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kReduce, 512 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kReduce, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_CHAIN}},

    // On two nodes the tree is a chain with one more copy.
    Rule{Collective::kBroadcast, 256 * kKiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, 2, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kBroadcast, 2 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, 4, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kBroadcast, 8 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, 8, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kBroadcast, 16 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, 16, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kBroadcast, 128 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, 256, {HUDDLE_ALGORITHM_CHAIN}},
    Rule{Collective::kBroadcast, 512 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_TREE}},
    Rule{Collective::kBroadcast, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_CHAIN}},

    // Both algorithms send the same bytes. Bruck takes fewer steps, and the ring makes one copy
    // less.
    Rule{Collective::kAllgather, 256 * kKiB, kAnyNodes, {HUDDLE_ALGORITHM_BRUCK}},
    Rule{Collective::kAllgather, kAnySize, 8, {HUDDLE_ALGORITHM_RING}},
    Rule{Collective::kAllgather, 2 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_BRUCK}},
    Rule{Collective::kAllgather, kAnySize, 16, {HUDDLE_ALGORITHM_RING}},
    Rule{Collective::kAllgather, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_BRUCK}},

    // Both algorithms send the same bytes. Direct takes fewer steps, and the ring needs only two
    // links.
    Rule{Collective::kReduceScatter, 256 * kKiB, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},
    Rule{Collective::kReduceScatter, kAnySize, 8, {HUDDLE_ALGORITHM_RING}},
    Rule{Collective::kReduceScatter, 4 * kMiB, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},
    Rule{Collective::kReduceScatter, kAnySize, 128, {HUDDLE_ALGORITHM_RING}},
    Rule{Collective::kReduceScatter, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},

    Rule{Collective::kGather, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},
    Rule{Collective::kScatter, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},
    Rule{Collective::kAlltoall, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_DIRECT}},
    Rule{Collective::kBarrier, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_DISSEMINATION}},
    Rule{Collective::kSparseAllreduce, kAnySize, kAnyNodes, {HUDDLE_ALGORITHM_RECURSIVE_DOUBLING}},
};

}  // namespace

shm::AlgorithmChoice choose_algorithm(std::span<const Rule> rules, Collective collective,
                                      std::uint64_t bytes, int nodes) {
  // A group's rules come from its roster, which a client writes, so each must be checked with
  // `suits`.
  const auto first_fit = [&](std::span<const Rule> table) {
    const auto rule = std::find_if(table.begin(), table.end(), [&](const Rule& row) {
      return row.collective == collective && bytes <= row.max_bytes &&
             static_cast<std::uint32_t>(nodes) <= row.max_nodes && row.choice.suits(collective);
    });
    return rule == table.end() ? shm::AlgorithmChoice() : rule->choice;
  };
  const shm::AlgorithmChoice chosen = first_fit(rules);
  return chosen.algorithm == HUDDLE_ALGORITHM_AUTO ? first_fit(kRules) : chosen;
}

}  // namespace huddle::daemon
