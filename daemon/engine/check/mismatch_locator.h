#pragma once

#include "daemon/call/node_call.h"
#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/group_layout.h"

namespace huddle::daemon {

/// Finds where the ranks' counts or shapes differ. A SignatureSummary holds only hashes of those
/// lists, so it shows that they differ but not where. The nodes therefore send each other the
/// lists, and a node that finds the difference fails the group with both values.
class MismatchLocator {
 public:
  static bool is_needed(const SignatureSummary& summary) {
    return summary.is_unbalanced() || summary.ranks_whose_lists_differ();
  }

  MismatchLocator(const GroupLayout& group, FrameMatcher& matcher, const NodeCall& call);

  /// Compares the lists that have arrived. Throws the mismatch error if this node finds it.
  void advance();

 private:
  using List = std::vector<std::uint64_t>;

  const List& list_of(Rank rank) const;
  /// What node `to` needs of rank `from`'s list: all of it or, in an unbalanced all-to-all, the
  /// send counts for that node's ranks.
  List list_for(Rank from, Node to) const;
  [[noreturn]] void compare_lists(Rank most, Rank odd, const List& theirs) const;
  void compare_pairs(Rank sender, const List& sent) const;

  const GroupLayout& group_;
  FrameMatcher& matcher_;
  const NodeCall& call_;
  /// The ranks whose lists this node has yet to check.
  std::vector<Rank> awaited_;
};

}  // namespace huddle::daemon
