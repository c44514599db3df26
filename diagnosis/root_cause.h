// Finds why a job waits, across its groups, sends and nodes. Ranks are global ranks.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "diagnosis/wait_graph.h"

namespace huddle::diagnosis {

struct RootCause {
  /// A job that has waited less than this is only busy.
  static constexpr std::int64_t kLeastWait = 250'000'000;

  /// A rank that waits for nobody, or that is part of the cycle.
  struct Culprit {
    std::int32_t rank = kNobody;
    WaitGraph::Fault fault{};
    /// The call that it holds up, and a rank that waits in that call.
    GroupCall call;
    std::int32_t waiter = kNobody;
  };
  struct Victim {
    std::int32_t rank = kNobody;
    GroupCall call;
    /// The next rank on the way to a culprit.
    std::int32_t waits_for = kNobody;
  };

  /// How long the job has waited.
  std::int64_t waited = 0;
  /// Only receives wait, and for ranks that may just have nothing to send yet.
  bool is_idle = false;
  bool is_cycle = false;
  /// The cycle's first culprit waits only in the background, and some other rank does not. So that
  /// rank's program may yet make the call that ends the cycle.
  bool is_first_in_background = false;
  /// The main one comes first. In a cycle, each holds up the one before it.
  std::vector<Culprit> culprits;
  /// The ranks that wait because of the culprits, the nearest to those first.
  std::vector<Victim> victims;

  /// Whether the job counts as stuck, if `warn_after_ms` is the limit for that.
  bool is_stuck(std::int64_t warn_after_ms) const {
    return !is_idle && waited / 1'000'000 >= warn_after_ms;
  }
};

enum class Calls { kPending, kPendingOrFailed };

/// Follows the job's oldest wait among such calls to its cause. The result is empty if none has
/// lasted RootCause::kLeastWait.
std::optional<RootCause> find_root_cause(const JobIndex& index, Calls calls = Calls::kPending);
/// The same for the oldest wait in one group, however short it is.
std::optional<RootCause> find_root_cause_in(const JobIndex& index, const std::string& group_id);

}  // namespace huddle::diagnosis
