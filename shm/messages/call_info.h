// How calls are described in statuses, traces and metrics. Times are in nanoseconds.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/error.h"
#include "shm/collective/signature.h"
#include "shm/collective/timing.h"

namespace huddle::shm {

/// An operation: the number of a Collective, or one of these values.
enum class Op : std::int32_t { kSend = -1, kReceive = -2, kUnknown = -3, kJoin = -4 };

/// A rank may post any number as its collective, and that must not pass for a send.
inline Op op_of(Collective collective) {
  return is_valid(collective) ? static_cast<Op>(collective) : Op::kUnknown;
}
constexpr bool is_p2p(Op op) { return op == Op::kSend || op == Op::kReceive; }

inline std::string_view name(Op op) {
  if (op == Op::kJoin) return "join";
  if (is_p2p(op)) return op == Op::kSend ? "send" : "recv";
  const auto collective = static_cast<Collective>(op);
  return is_valid(collective) ? name(collective) : "unknown";
}

/// A call, as one rank made it.
struct CallInfo {
  Op op{};
  /// A collective's number in its group, from 0, or the rank's own id for a send or a receive.
  std::uint64_t number = 0;
  /// The peer and the tag are those of a send or a receive.
  std::int32_t peer = kNobody;
  std::int64_t tag = 0;
  std::uint64_t bytes = 0;

  void fields(auto& codec) { codec(op, number, peer, tag, bytes); }
};

struct AgedCallInfo : CallInfo {
  std::int64_t age = 0;

  void fields(auto& codec) { codec(static_cast<CallInfo&>(*this), age); }
};

/// A call that has ended on one node.
struct TraceEntry : CallInfo {
  /// Lateness below this comes from the scheduler, and has no cost.
  static constexpr std::int64_t kLeastLateness = 1'000'000;

  /// When the call started, by that node's steady clock.
  std::int64_t start = 0;
  std::int64_t duration = 0;
  /// The phases add up to the duration, or are all 0 if the group failed first.
  PhaseTimes phases{};
  huddle_status status = HUDDLE_OK;
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
  /// The rank that made the send or the receive, or that was the last to call the collective.
  std::int32_t rank = kNobody;
  /// How long after the first rank that last rank called, less any time that was already counted
  /// for earlier calls.
  std::int64_t lateness = 0;
  /// For a collective, the part of the lateness in which all other ranks had called. For a send or
  /// a receive, how long its rank waited for it.
  std::int64_t cost = 0;
  /// For a collective that was late: the longest that any other rank of the node has slept in the
  /// group's calls since the previous such collective.
  std::int64_t held_up = 0;

  void fields(auto& codec) {
    codec(static_cast<CallInfo&>(*this), start, duration, phases, status, algorithm, rank, lateness,
          cost, held_up);
  }
};

}  // namespace huddle::shm
