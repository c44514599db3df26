#pragma once

#include "daemon/call/node_call.h"
#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/group_layout.h"

namespace huddle::daemon {

/// A tally shows that ranks' counts or shapes differ, but is too small to show where. So the nodes
/// send each other the lists, and one that finds the place fails the group with both values.
class MismatchLocator {
 public:
  static bool is_needed(const SignatureSummary& summary) {
    return summary.is_unbalanced() || summary.ranks_whose_lists_differ();
  }

  MismatchLocator(const GroupLayout& group, FrameMatcher& matcher, const NodeCall& call);

  /// Throws the mismatch, if it is this node that finds it.
  void advance();

 private:
  using List = std::vector<std::uint64_t>;

  const List& list_of(Rank rank) const;
  /// What rank `from` has to say to a node: its whole list, or its counts for that node's ranks.
  List list_for(Rank from, Node to) const;
  [[noreturn]] void compare_lists(Rank most, Rank odd, const List& theirs) const;
  void compare_pairs(Rank sender, const List& sent) const;

  const GroupLayout& group_;
  FrameMatcher& matcher_;
  const NodeCall& call_;
  /// The ranks whose claims this node has yet to check.
  std::vector<Rank> awaited_;
};

}  // namespace huddle::daemon
