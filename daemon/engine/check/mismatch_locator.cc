#include "daemon/engine/check/mismatch_locator.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

static_assert(shm::kMaxRanks * sizeof(std::uint64_t) <= kMaxFrameBytes,
              "a list must fit in a frame");

FrameId list_frame_id(const NodeCall& call, Rank from) {
  return {.call = call.number, .kind = FrameKind::kList, .tag = static_cast<std::uint32_t>(from)};
}

[[noreturn]] void blame(Rank rank, const std::string& text) {
  throw StatusError(HUDDLE_ERROR_MISMATCH, concat("rank ", rank, " ", text),
                    static_cast<std::int32_t>(rank));
}

std::string describe_shape(const std::vector<std::uint64_t>& list) {
  std::string sizes;
  for (std::size_t i = 1; i < list.size(); ++i) sizes += concat(i == 1 ? "" : ", ", list[i]);
  return concat("sizes [", sizes, "] with sparse_dims ", list.empty() ? 0 : list.front());
}

/// A summary comes partly from other nodes, so it cannot be trusted. It may name ranks that do not
/// exist, or report unbalanced counts for a call that has none.
bool is_summary_consistent(const NodeCall& call, std::size_t ranks) {
  if (const auto named = call.summary.ranks_whose_lists_differ()) {
    return index(named->first) < ranks && index(named->second) < ranks;
  }
  return call.signature.collective == shm::Collective::kAlltoall &&
         std::all_of(call.buffers.begin(), call.buffers.end(),
                     [&](const RankBuffers& buffers) { return buffers.list.size() == 2 * ranks; });
}

}  // namespace

MismatchLocator::MismatchLocator(const GroupLayout& group, FrameMatcher& matcher,
                                 const NodeCall& call)
    : group_(group), matcher_(matcher), call_(call) {
  const Placement& placement = group_.placement;
  if (!is_summary_consistent(call, static_cast<std::size_t>(placement.ranks()))) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "another node sent a malformed signature summary");
  }
  const auto submit = [&](Rank from, Node to) {
    if (to == group_.node) {
      awaited_.push_back(from);
    } else if (placement.node_of(from) == group_.node) {
      const List list = list_for(from, to);
      matcher_.routes().send_message(
          to, list_frame_id(call_, from),
          {reinterpret_cast<const char*>(list.data()), list.size() * sizeof list[0]});
    }
  };
  if (const auto ranks = call_.summary.ranks_whose_lists_differ()) {
    submit(ranks->first, placement.node_of(ranks->second));
    return;
  }
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    if (placement.node_of(Rank{rank}) != group_.node) {
      submit(Rank{rank}, group_.node);
      continue;
    }
    for (int node = 0; node < placement.nodes(); ++node) submit(Rank{rank}, Node{node});
  }
}

const MismatchLocator::List& MismatchLocator::list_of(Rank rank) const {
  return call_.buffers[group_.placement.local_rank_of(rank)].list;
}

MismatchLocator::List MismatchLocator::list_for(Rank from, Node to) const {
  if (!call_.summary.is_unbalanced()) return list_of(from);
  List counts;
  for (const Rank rank : group_.placement.ranks_on(to))
    counts.push_back(list_of(from)[index(rank)]);
  return counts;
}

void MismatchLocator::advance() {
  const auto ranks = call_.summary.ranks_whose_lists_differ();
  std::erase_if(awaited_, [&](Rank from) {
    const Node node = group_.placement.node_of(from);
    List theirs;
    if (node == group_.node) {
      theirs = list_for(from, node);
    } else if (const auto bytes = matcher_.take(node, list_frame_id(call_, from))) {
      theirs.resize(bytes->text().size() / sizeof theirs[0]);
      std::copy_n(bytes->text().begin(), theirs.size() * sizeof theirs[0],
                  reinterpret_cast<char*>(theirs.data()));
    } else {
      return false;
    }
    if (ranks) compare_lists(from, ranks->second, theirs);
    compare_pairs(from, theirs);
    return true;
  });
}

void MismatchLocator::compare_lists(Rank most, Rank odd, const List& theirs) const {
  const List& own = list_of(odd);
  const auto [mine, other] = std::mismatch(own.begin(), own.end(), theirs.begin(), theirs.end());
  if (call_.signature.collective == shm::Collective::kSparseAllreduce || mine == own.end() ||
      other == theirs.end()) {
    blame(odd, concat("passed ", describe_shape(own), ", but rank ", most, " passed ",
                      describe_shape(theirs)));
  }
  const std::string place = concat("counts[", mine - own.begin(), "] = ");
  blame(odd, concat("passed ", place, *mine, ", but rank ", most, " passed ", place, *other));
}

void MismatchLocator::compare_pairs(Rank sender, const List& sent) const {
  const std::vector<Rank>& receivers = group_.own_ranks();
  for (std::size_t local_rank = 0; local_rank < std::min(sent.size(), receivers.size());
       ++local_rank) {
    const std::uint64_t expected =
        call_.buffers[local_rank].shape.out.count(static_cast<std::uint32_t>(sender));
    if (sent[local_rank] == expected) continue;
    blame(sender, concat("passed ", sent[local_rank], " x ", kernels::name(call_.signature.dtype),
                         " for rank ", receivers[local_rank], ", which expects ", expected));
  }
}

}  // namespace huddle::daemon
