#include "daemon/groups/census.h"

#include <algorithm>
#include <utility>

namespace huddle::daemon {

using shm::Node;
using shm::Rank;

Census::Census(const shm::Roster& roster, Node self)
    : roster_(roster),
      self_(self),
      out_(roster.ranks.size()),
      left_on_(roster.nodes.size()),
      reported_(roster.nodes.size()) {
  for (const shm::RankCard& rank : roster.ranks) ++left_on_[index(rank.node)];
}

void Census::mark(Rank rank) {
  if (index(rank) >= out_.size() || is_out(rank)) return;
  out_[index(rank)] = true;
  ++out_count_;
  --left_on_[index(roster_.ranks[index(rank)].node)];
  has_news_ = true;
}

void Census::exclude(Rank rank) {
  if (!is_over()) mark(rank);
}

void Census::exclude(Node node) {
  if (is_over() || is_out(node)) return;
  for (const Rank rank : roster_.ranks_on(node)) mark(rank);
}

void Census::settle() {
  if (!is_over() && !std::exchange(settled_, true)) has_news_ = true;
}

void Census::hear(Node from, const Headcount& theirs) {
  if (is_over() || is_out(from)) return;
  if (theirs.is_final) {
    // Ranks that this node has put out since then are in after all, and will fail the new group.
    for (const Rank rank : ranks_that_are(/*out=*/true)) {
      out_[index(rank)] = false;
      ++left_on_[index(roster_.ranks[index(rank)].node)];
    }
    decided_ = has_news_ = true;
  }
  for (const Rank rank : theirs.out) mark(rank);
  if (theirs.is_settled) reported_[index(from)] = theirs.out.size();
}

std::optional<Headcount> Census::take_news() {
  if (settled_ && !is_over()) {
    reported_[index(self_)] = out_count_;
    decided_ = true;
    for (std::size_t node = 0; node < left_on_.size(); ++node) {
      decided_ &= left_on_[node] == 0 || reported_[node] == out_count_;
    }
    has_news_ |= decided_;
  }
  if (!std::exchange(has_news_, false)) return std::nullopt;
  return Headcount{ranks_that_are(/*out=*/true), settled_, decided_};
}

std::vector<Rank> Census::ranks_that_are(bool out) const {
  std::vector<Rank> ranks;
  for (std::size_t rank = 0; rank < out_.size(); ++rank) {
    if (out_[rank] == out) ranks.push_back(static_cast<Rank>(rank));
  }
  return ranks;
}

}  // namespace huddle::daemon
