#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "daemon/call/arrivals.h"
#include "daemon/call/plan_decisions.h"
#include "shm/collective/signature.h"
#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Summarises what a set of ranks passed to one call, and what their nodes decided to do about it.
/// Its size does not grow with the number of ranks. The nodes merge their summaries (see
/// SignatureCheck) to find out whether all ranks made the same call.
class SignatureSummary {
 public:
  void add(shm::Rank rank, const shm::Signature& signature);
  /// Adds a rank's bad argument. Only the lowest such rank's error is kept.
  void add(const StatusError& rejection);
  /// Adds the counts of an uneven all-to-all, which differ from rank to rank but must fit together.
  /// `list` holds the rank's send counts, followed by its receive counts.
  void add_pairs(shm::Rank rank, std::span<const std::uint64_t> list);
  /// Adds the decision of the node whose lowest rank is `rank`. A node decides nothing if its own
  /// ranks' calls differ, or if one of them has a bad argument.
  void add(shm::Rank rank, const PlanDecision& decision) { decisions_.add(rank, decision); }
  /// `other` must cover a disjoint set of ranks. Merging two summaries either way round gives the
  /// same result.
  void merge(const SignatureSummary& other);

  /// Whether all signatures and decisions are equal, and no rank has a bad argument.
  bool is_unanimous() const { return classes_.size() == 1 && !rejection_ && !decisions_.differ(); }
  /// Whether a bad argument is all that is wrong. Such a call fails, but the group stays usable.
  bool is_rejected() const { return classes_.size() < 2 && rejection_; }
  /// Whether, in an uneven all-to-all, some rank sends another a count that the other does not
  /// expect. It is meaningful only once the summary covers the whole group.
  bool is_unbalanced() const { return is_unanimous() && balance_ != 0; }
  /// If the calls differ only in their lists, which a summary does not hold, returns a rank of the
  /// largest class and a rank that differs from it.
  std::optional<std::pair<shm::Rank, shm::Rank>> ranks_whose_lists_differ() const;
  /// Returns why the call fails, if it does. For a mismatch, it blames a rank outside the largest
  /// class. Differing decisions are reported only if the ranks' calls are right, since different
  /// calls lead to different decisions anyway.
  std::optional<StatusError> fault() const;

  void fields(auto& codec) { codec(classes_, rejection_, balance_, arrivals, decisions_); }

  Arrivals arrivals;

 private:
  /// The ranks that passed one signature: how many they are, and the lowest of them.
  struct SignatureClass {
    shm::Signature signature;
    std::uint32_t ranks = 0;
    shm::Rank lowest{};

    void fields(auto& codec) { codec(signature, ranks, lowest); }
  };

  void add(const SignatureClass& signature_class);
  void keep_largest();

  /// The class with the most ranks comes first.
  std::vector<SignatureClass> classes_;
  std::optional<StatusError> rejection_;
  /// The sum of the ranks' shm::balance_of.
  std::uint64_t balance_ = 0;
  PlanDecisions decisions_;
};

}  // namespace huddle::daemon
