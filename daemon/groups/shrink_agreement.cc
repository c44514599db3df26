#include "daemon/groups/shrink_agreement.h"

#include <algorithm>
#include <utility>

#include <huddle/huddle.h>

namespace huddle::daemon {
namespace {

using shm::Node;
using shm::Rank;

std::vector<Rank> ranks_where(const std::vector<RankState>& states, const auto& test) {
  std::vector<Rank> ranks;
  for (std::size_t rank = 0; rank < states.size(); ++rank) {
    if (test(states[rank])) ranks.push_back(static_cast<Rank>(rank));
  }
  return ranks;
}

std::vector<Rank> ranks_that_are(const std::vector<RankState>& states, RankState wanted) {
  return ranks_where(states, [&](RankState state) { return state == wanted; });
}

/// The ranks that may be, or may have been, on another side that is still running.
std::vector<Rank> opponents(const std::vector<RankState>& states) {
  if (std::ranges::count(states, RankState::kUnknown) == 0) return {};
  return ranks_where(states, [](RankState state) {
    return state == RankState::kUnknown || state == RankState::kOutButMayHaveVoted;
  });
}

std::size_t weight_of(const ShrinkVote& vote) {
  std::size_t weight = 0;
  for (const auto& it : vote.exclusions) weight += static_cast<std::size_t>(it.state);
  return weight;
}

std::vector<RankState> states_in(const ShrinkVote& vote, std::size_t ranks) {
  std::vector<RankState> states(ranks);
  for (const auto& [rank, state] : vote.exclusions) states[index(rank)] = state;
  return states;
}

bool is_well_formed(const ShrinkVote& vote, std::size_t ranks) {
  std::size_t least = 0;
  for (const auto& [rank, state] : vote.exclusions) {
    if (index(rank) < least || index(rank) >= ranks || state == RankState::kIn ||
        state > RankState::kOut) {
      return false;
    }
    least = index(rank) + 1;
  }
  return true;
}

}  // namespace

ShrinkAgreement::ShrinkAgreement(const shm::Roster& roster, Node self)
    : roster_(roster),
      self_(self),
      states_(roster.ranks.size()),
      ranks_on_(roster.nodes.size()),
      dissent_(roster.nodes.size()),
      members_(roster.nodes.size()) {
  for (const shm::RankInfo& rank : roster.ranks) ++ranks_on_[index(rank.node)];
  ranks_in_ = ranks_on_;
}

void ShrinkAgreement::raise(Rank rank, RankState state) {
  RankState& known = states_[index(rank)];
  if (state <= known) return;
  const Node node = roster_.ranks[index(rank)].node;
  if (excluded_.insert(rank).second && --ranks_in_[index(node)] == 0) {
    --members_;
    tree_.reset();
  }
  if (known == RankState::kUnknown) --unknown_;
  if (node == self_) {
    state = RankState::kOut;
    own_exclusions_.push_back(rank);
  } else if (state == RankState::kUnknown) {
    ++unknown_;
    owes_notice_ = true;
  }
  weight_ += static_cast<std::size_t>(state) - static_cast<std::size_t>(known);
  known = state;
  has_update_ = true;
}

void ShrinkAgreement::raise(Node node, RankState state) {
  if (is_over()) return;
  for (const Rank rank : roster_.ranks_on(node)) raise(rank, state);
}

void ShrinkAgreement::exclude(Rank rank) {
  if (is_over()) return;
  const bool has_voted = dissent_[index(roster_.ranks[index(rank)].node)] == Dissent::kVoted;
  raise(rank, has_voted ? RankState::kOutButMayHaveVoted : RankState::kOut);
}

void ShrinkAgreement::exclude(Node node) {
  if (!is_out(node)) raise(node, RankState::kUnknown);
}

void ShrinkAgreement::note_death(Node node, Duration silence) {
  const bool cast_no_vote = silence < kNotice && dissent_[index(node)] == Dissent::kNone;
  raise(node, cast_no_vote ? RankState::kOut : RankState::kOutButMayHaveVoted);
}

void ShrinkAgreement::contest(Node from, const std::vector<Node>& given_up) {
  if (is_over() || is_out(from)) return;
  std::vector<bool> is_given_up(ranks_in_.size());
  for (const Node node : given_up) {
    if (index(node) < is_given_up.size()) is_given_up[index(node)] = true;
  }
  std::vector<RankState> theirs = states_;
  for (std::size_t rank = 0; rank < theirs.size(); ++rank) {
    if (is_given_up[index(roster_.ranks[rank].node)]) {
      theirs[rank] = std::max(theirs[rank], RankState::kUnknown);
    }
  }
  yield_or_oppose(from, theirs);
}

void ShrinkAgreement::yield_or_oppose(Node from, const std::vector<RankState>& theirs) {
  exclude(may_go_on(theirs) ? self_ : from);
}

void ShrinkAgreement::refuse(const StatusError& reason) {
  if (is_over()) return;
  refusal_ = reason;
  decided_ = has_update_ = true;
}

void ShrinkAgreement::merge(Node from, const ShrinkVote& theirs) {
  if (is_over() || !is_well_formed(theirs, states_.size())) return;
  const auto includes = [&](Node node) {
    return std::ranges::count(theirs.exclusions, node, [&](const ShrinkVote::Exclusion& it) {
             return roster_.ranks[index(it.rank)].node;
           }) != ranks_on_[index(node)];
  };
  const bool includes_this_node = includes(self_);
  if (!includes_this_node && !is_out(from)) {
    // A node that has excluded itself is on no side.
    includes(from) ? yield_or_oppose(from, states_in(theirs, states_.size())) : exclude(from);
  }
  if (is_out(from) || is_over()) {
    const Dissent shown = !includes(from)      ? Dissent::kNone
                          : theirs.is_settled  ? Dissent::kVoted
                          : includes_this_node ? Dissent::kNone
                                               : Dissent::kAnnounced;
    dissent_[index(from)] = std::max(dissent_[index(from)], shown);
    return;
  }
  if (theirs.is_final) return adopt(theirs);
  for (const auto& [rank, state] : theirs.exclusions) raise(rank, state);
  if (theirs.is_for_subtree) passed_on_[from] = weight_of(theirs);
}

// Ranks that this node has excluded since it voted count as survivors after all. Their absence will
// fail the successor.
void ShrinkAgreement::adopt(const ShrinkVote& decision) {
  states_ = states_in(decision, states_.size());
  excluded_.clear();
  ranks_in_ = ranks_on_;
  for (const auto& [rank, state] : decision.exclusions) {
    excluded_.insert(rank);
    --ranks_in_[index(roster_.ranks[index(rank)].node)];
  }
  refusal_ = decision.refusal;
  decided_ = has_update_ = true;
}

std::optional<ShrinkVote> ShrinkAgreement::take_update(Time now) {
  if (!is_over()) {
    if (std::exchange(owes_notice_, false)) vote_due_ = now + kNotice;
    const bool needs_notice = unknown_ != 0 && (roster_.flags & HUDDLE_JOIN_ALLOW_MINORITY) == 0;
    if (now >= vote_due_ || !needs_notice) vote_due_ = kNever;
    const bool votes = ranks_are_settled_ && vote_due_ == kNever;
    has_update_ |= std::exchange(has_voted_, votes) != votes;
    if (votes && !tree().parent && has_subtree_voted()) decide();
  }
  if (!std::exchange(has_update_, false)) return std::nullopt;
  return report();
}

ShrinkVote ShrinkAgreement::report() const {
  ShrinkVote vote{{}, has_voted_ || decided_, decided_, refusal_};
  for (const Rank rank : excluded_) vote.exclusions.push_back({rank, states_[index(rank)]});
  return vote;
}

const Tree& ShrinkAgreement::tree() {
  if (tree_) return *tree_;
  std::vector<Node> members;
  for (std::size_t node = 0; node < ranks_in_.size(); ++node) {
    if (ranks_in_[node] != 0) members.push_back(static_cast<Node>(node));
  }
  const auto place = static_cast<int>(std::ranges::lower_bound(members, self_) - members.begin());
  Tree& tree = tree_.emplace(Tree::binomial({place, static_cast<int>(members.size())}, Node{0}));
  if (tree.parent) tree.parent = members[index(*tree.parent)];
  for (Node& child : tree.children) child = members[index(child)];
  return tree;
}

bool ShrinkAgreement::has_subtree_voted() {
  return std::ranges::all_of(tree().children, [this](Node child) {
    const auto vote = passed_on_.find(child);
    return vote != passed_on_.end() && vote->second == weight_;
  });
}

std::optional<std::pair<Node, ShrinkVote>> ShrinkAgreement::take_vote() {
  if (is_over() || has_update_ || !has_voted_ || !tree().parent || !has_subtree_voted()) {
    return std::nullopt;
  }
  const auto [last, is_first] = passed_on_.try_emplace(self_, weight_);
  if (!is_first && std::exchange(last->second, weight_) == weight_) return std::nullopt;
  ShrinkVote vote = report();
  vote.is_for_subtree = true;
  return std::pair(*tree().parent, std::move(vote));
}

void ShrinkAgreement::decide() {
  decided_ = has_update_ = true;
  if (may_go_on(states_)) return;
  const std::size_t ours = survivors().size();
  const std::size_t theirs = opponents(states_).size();
  refusal_ = roster_.blame(
      ranks_that_are(states_, RankState::kUnknown), HUDDLE_ERROR_RANK_LOST,
      concat("cannot be reached, and may go on as another group. This side has no majority: ", ours,
             " against ", theirs, ours == theirs ? ", and a tie goes to the lowest rank" : ""));
}

bool ShrinkAgreement::may_go_on(const std::vector<RankState>& states) const {
  if ((roster_.flags & HUDDLE_JOIN_ALLOW_MINORITY) != 0) return true;
  const std::vector<Rank> ours = ranks_that_are(states, RankState::kIn);
  const std::vector<Rank> theirs = opponents(states);
  if (ours.size() != theirs.size()) return ours.size() > theirs.size();
  return !ours.empty() && ours.front() < theirs.front();
}

std::vector<Rank> ShrinkAgreement::survivors() const {
  return ranks_that_are(states_, RankState::kIn);
}

}  // namespace huddle::daemon
