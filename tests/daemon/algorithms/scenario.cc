#include "tests/daemon/algorithms/scenario.h"

#include <numeric>

#include "base/text.h"

namespace huddle::daemon {
namespace {

Placement place(int ranks, const auto& node_of) {
  std::vector<Node> nodes;
  nodes.reserve(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) nodes.push_back(Node{node_of(rank)});
  return Placement(std::move(nodes));
}

}  // namespace

std::string Algorithm::describe() const {
  return concat(shm::name(collective), "_by_", shm::name(name));
}

std::vector<Algorithm> all_algorithms() {
  std::vector<Algorithm> all;
  for (std::size_t number = 0; number < shm::all_collectives().size(); ++number) {
    const auto collective = static_cast<shm::Collective>(number);
    // These two have no plans.
    if (collective == shm::Collective::kBarrier || collective == shm::Collective::kSparseAllreduce)
      continue;
    for (const huddle_algorithm name : shm::traits(collective).algorithms) {
      all.push_back({collective, name});
    }
  }
  return all;
}

std::size_t Scenario::counts_needed() const {
  const auto ranks = static_cast<std::size_t>(placement.ranks());
  if (collective == shm::Collective::kAlltoall) return ranks * ranks;
  return traits().has_blocks() ? ranks : 1;
}

std::uint64_t Scenario::count(Rank rank, Buffer side, std::uint32_t block) const {
  if (collective != shm::Collective::kAlltoall) return counts[block];
  const auto ranks = static_cast<std::size_t>(placement.ranks());
  return counts[side == Buffer::kInput ? index(rank) * ranks + block : block * ranks + index(rank)];
}

shm::Side Scenario::holds(Rank rank, Buffer side) const {
  const bool input = side == Buffer::kInput;
  if (rank != root && (input ? traits().root_in : traits().root_out)) return shm::Side::kNone;
  return input ? traits().in : traits().out;
}

Plan Scenario::plan(Node node) const {
  PlanParams params{placement, node, collective, choice, root, inputs_are_partials, frame_count};
  std::optional<Exchange> exchange;
  if (collective == shm::Collective::kAlltoall) {
    const auto count_in = [&](Buffer side) {
      return [&, side](std::uint32_t local_rank, Rank other) {
        return count(placement.ranks_on(node)[local_rank], side, static_cast<std::uint32_t>(other));
      };
    };
    params.exchange =
        &exchange.emplace(placement, node, count_in(Buffer::kInput), count_in(Buffer::kOutput));
  } else if (traits().has_blocks()) {
    params.blocks = counts;
  } else {
    params.count = counts.front();
  }
  return make_plan(params);
}

std::vector<Plan> Scenario::plans() const {
  std::vector<Plan> all;
  all.reserve(static_cast<std::size_t>(placement.nodes()));
  for (int node = 0; node < placement.nodes(); ++node) all.push_back(plan(Node{node}));
  return all;
}

std::string Scenario::describe() const {
  return concat(shm::name(collective), " by ", shm::name(choice.algorithm), " (base ", choice.base,
                ") of ", std::reduce(counts.begin(), counts.end()), " elements over ",
                placement.ranks(), " ranks on ", placement.nodes(), " nodes, root ", root,
                ", frames of ", frame_count, in_place ? ", in place" : "",
                inputs_are_partials ? "" : ", converted inputs");
}

Placement in_blocks(int nodes, int ranks_per_node) {
  return place(nodes * ranks_per_node, [&](int rank) { return rank / ranks_per_node; });
}

Placement interleaved(int nodes, int ranks_per_node) {
  return place(nodes * ranks_per_node, [&](int rank) { return rank % nodes; });
}

Placement lopsided(int nodes, int extra) {
  return place(nodes + extra, [&](int rank) {
    if (rank < nodes) return rank;
    return (rank - nodes) % 3 == 2 ? rank % nodes : nodes / 2;
  });
}

std::vector<int> node_counts() {
  std::vector<int> counts(33);
  std::iota(counts.begin(), counts.end(), 1);
  counts.insert(counts.end(), {64, 100, 256, 1024});
  return counts;
}

}  // namespace huddle::daemon
