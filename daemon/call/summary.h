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

/// What some of a group's ranks passed to one call, and what their nodes chose to do about it, in a
/// size that does not grow with their number.
class SignatureSummary {
 public:
  void add(shm::Rank rank, const shm::Signature& signature);
  /// A rank's bad argument. The lowest such rank's is kept.
  void add(const StatusError& rejection);
  /// An uneven all-to-all's counts, which differ from rank to rank but must fit together.
  void add_pairs(shm::Rank rank, std::span<const std::uint64_t> list);
  /// What the node whose lowest rank is `rank` chose. A node whose own ranks disagree, or one of
  /// whose ranks is rejected, chooses nothing.
  void add(shm::Rank rank, const PlanDecision& decision) { decisions_.add(rank, decision); }
  /// `other` covers other ranks. Both orders give the same tally.
  void merge(const SignatureSummary& other);

  bool is_unanimous() const { return classes_.size() == 1 && !rejection_ && !decisions_.differ(); }
  /// Whether a bad argument is all that is wrong, which leaves the group usable.
  bool is_rejected() const { return classes_.size() < 2 && rejection_; }
  /// Of a whole group's tally: whether some rank sends another what that one does not expect.
  bool is_unbalanced() const { return is_unanimous() && balance_ != 0; }
  /// If the calls differ only in their lists, which a tally does not hold: a rank of the largest
  /// camp, and an odd one.
  std::optional<std::pair<shm::Rank, shm::Rank>> ranks_whose_lists_differ() const;
  /// Why the call fails. For a mismatch it blames a rank outside the largest camp. The nodes'
  /// choices count only if the ranks' calls are right, since different calls get different choices.
  std::optional<StatusError> fault() const;

  void fields(auto& codec) { codec(classes_, rejection_, balance_, arrivals, decisions_); }

  Arrivals arrivals;

 private:
  /// The ranks that passed one signature.
  struct SignatureClass {
    shm::Signature signature;
    std::uint32_t ranks = 0;
    shm::Rank lowest{};

    void fields(auto& codec) { codec(signature, ranks, lowest); }
  };

  void add(const SignatureClass& signature_class);
  void keep_largest();

  /// Largest first.
  std::vector<SignatureClass> classes_;
  std::optional<StatusError> rejection_;
  /// Hashes of (sender, receiver, count), added by senders and subtracted by receivers.
  std::uint64_t balance_ = 0;
  PlanDecisions decisions_;
};

}  // namespace huddle::daemon
