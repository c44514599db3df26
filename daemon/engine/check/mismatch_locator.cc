#include "daemon/engine/check/mismatch_locator.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

static_assert(shm::kMaxRanks * sizeof(std::uint64_t) <= kMaxFrameBytes, "a claim is one frame");

FrameId claim_id(const Call& call, Rank from) {
  return {.call = call.number, .kind = FrameKind::kList, .tag = static_cast<std::uint32_t>(from)};
}

[[noreturn]] void blame(Rank rank, const std::string& text) {
  throw StatusError(HUDDLE_ERROR_MISMATCH, concat("rank ", rank, " ", text),
                    static_cast<std::int32_t>(rank));
}

std::string spell_shape(const std::vector<std::uint64_t>& list) {
  std::string sizes;
  for (std::size_t i = 1; i < list.size(); ++i) sizes += concat(i == 1 ? "" : ", ", list[i]);
  return concat("sizes [", sizes, "] with sparse_dims ", list.empty() ? 0 : list.front());
}

/// Other nodes have a say in a tally, so it may name any ranks, or pairs that the call lacks.
bool fits_its_tally(const Call& call, std::size_t ranks) {
  if (const auto named = call.summary.ranks_whose_lists_differ()) {
    return index(named->first) < ranks && index(named->second) < ranks;
  }
  return call.signature.collective == shm::Collective::kAlltoall &&
         std::all_of(call.parties.begin(), call.parties.end(),
                     [&](const RankBuffers& party) { return party.list.size() == 2 * ranks; });
}

}  // namespace

MismatchLocator::MismatchLocator(const GroupLayout& layout, FrameMatcher& exchange,
                                 const Call& call)
    : layout_(layout), exchange_(exchange), call_(call) {
  const Placement& placement = layout_.placement;
  if (!fits_its_tally(call, static_cast<std::size_t>(placement.ranks()))) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "another node sent a malformed tally");
  }
  const auto submit = [&](Rank from, Node to) {
    if (to == layout_.node) {
      awaited_.push_back(from);
    } else if (placement.node_of(from) == layout_.node) {
      const List list = claim(from, to);
      exchange_.routes().send_bcopy(
          to, claim_id(call_, from),
          {reinterpret_cast<const char*>(list.data()), list.size() * sizeof list[0]});
    }
  };
  if (const auto ranks = call_.summary.ranks_whose_lists_differ()) {
    submit(ranks->first, placement.node_of(ranks->second));
    return;
  }
  for (int rank = 0; rank < placement.ranks(); ++rank) {
    if (placement.node_of(Rank{rank}) != layout_.node) {
      submit(Rank{rank}, layout_.node);
      continue;
    }
    for (int node = 0; node < placement.nodes(); ++node) submit(Rank{rank}, Node{node});
  }
}

const MismatchLocator::List& MismatchLocator::list_of(Rank rank) const {
  return call_.parties[layout_.placement.seat_of(rank)].list;
}

MismatchLocator::List MismatchLocator::claim(Rank from, Node to) const {
  if (!call_.summary.is_unbalanced()) return list_of(from);
  List counts;
  for (const Rank rank : layout_.placement.ranks_on(to))
    counts.push_back(list_of(from)[index(rank)]);
  return counts;
}

void MismatchLocator::advance() {
  const auto ranks = call_.summary.ranks_whose_lists_differ();
  std::erase_if(awaited_, [&](Rank from) {
    const Node node = layout_.placement.node_of(from);
    List theirs;
    if (node == layout_.node) {
      theirs = claim(from, node);
    } else if (const auto bytes = exchange_.take(node, claim_id(call_, from))) {
      theirs.resize(bytes->size() / sizeof theirs[0]);
      std::copy_n(bytes->data(), theirs.size() * sizeof theirs[0],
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
    blame(odd, concat("passed ", spell_shape(own), ", but rank ", most, " passed ",
                      spell_shape(theirs)));
  }
  const std::string place = concat("counts[", mine - own.begin(), "] = ");
  blame(odd, concat("passed ", place, *mine, ", but rank ", most, " passed ", place, *other));
}

void MismatchLocator::compare_pairs(Rank sender, const List& sent) const {
  const std::vector<Rank>& receivers = layout_.own_ranks();
  for (std::size_t seat = 0; seat < std::min(sent.size(), receivers.size()); ++seat) {
    const std::uint64_t expected =
        call_.parties[seat].shape.out.count(static_cast<std::uint32_t>(sender));
    if (sent[seat] == expected) continue;
    blame(sender, concat("passed ", sent[seat], " x ", kernels::name(call_.signature.dtype),
                         " for rank ", receivers[seat], ", which expects ", expected));
  }
}

}  // namespace huddle::daemon
