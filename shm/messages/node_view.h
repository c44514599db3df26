// What one node knows of a group and of its own ranks in it. Times are in nanoseconds, and ranks
// are numbered as the group numbers them.
#pragma once

#include <optional>
#include <tuple>
#include <vector>

#include "shm/collective/ids.h"
#include "shm/messages/call_info.h"

namespace huddle::shm {

/// Sums over calls that have succeeded.
struct Totals {
  std::uint64_t calls = 0;
  std::uint64_t bytes = 0;
  PhaseTimes phases{};

  void add(const TraceEntry& entry) {
    ++calls;
    bytes += entry.bytes;
    for (std::size_t i = 0; i < phases.size(); ++i) phases[i] += entry.phases[i];
  }
  void fields(auto& codec) { codec(calls, bytes, phases); }
};

/// How far a rank was behind the first to call, summed over some collectives. A moment counts once,
/// however many calls were pending.
struct Lateness {
  Rank rank{};
  std::int64_t total = 0;
  std::uint64_t calls = 0;

  void fields(auto& codec) { codec(rank, total, calls); }
};

/// A rank that has kept all others waiting, so regularly that it cannot be chance. `total` and
/// `calls` cover the collectives that it has held up.
struct Straggler : Lateness {
  /// How many collectives were considered.
  std::uint64_t among = 0;
  /// By how much its total exceeds that of any other rank.
  std::int64_t cost = 0;

  void fields(auto& codec) { codec(static_cast<Lateness&>(*this), among, cost); }
};

/// Who has waited for whom in a group's recent calls.
struct RecentWaits {
  struct OfRank {
    std::int64_t in_collectives = 0;
    std::int64_t in_p2p = 0;

    void fields(auto& codec) { codec(in_collectives, in_p2p); }
  };

  /// The time from the start of the first of those calls to the end of the last, and since then.
  std::int64_t span = 0;
  std::int64_t age = 0;
  /// For how long the ranks here have really slept in those calls, if they were late.
  std::int64_t held_up = 0;
  /// By local rank.
  std::vector<OfRank> ranks;
  /// It may itself have been waiting in another group: see diagnosis/straggler.h.
  std::optional<Straggler> straggler;

  void fields(auto& codec) { codec(span, age, held_up, ranks, straggler); }
};

/// A call that a rank has made, and that has not succeeded. Its age is how long it has waited.
struct Wait : AgedCallInfo {
  /// How far a send or a receive has come. A collective is always kUnmatched.
  enum class Stage : std::uint8_t { kUnmatched, kMoving, kAwaitsOwnBuffer, kAwaitsOwnGpu };

  Stage stage = Stage::kUnmatched;
  /// The time since it failed, if it has.
  std::optional<std::int64_t> since_failure;

  void fields(auto& codec) { codec(static_cast<AgedCallInfo&>(*this), stage, since_failure); }
};

/// Which of a rank's threads waits for the group's calls.
enum class Waiter : std::uint8_t {
  kNone,
  /// Another thread, a callback or a loop that tests. The program may be busy meanwhile.
  kBackground,
  /// The main thread or the one that joined the group, so the program itself is held up.
  kForeground,
};

struct RankStatus {
  static constexpr std::size_t kMaxWaits = 5;

  Rank rank{};
  bool is_gone = false;
  /// A call that this rank has made is waiting for the rank to copy its buffer, or for its GPU.
  bool is_stalled = false;
  bool awaits_gpu = false;
  std::uint64_t collectives = 0;
  std::int64_t lateness = 0;
  std::optional<AgedCallInfo> last;
  /// How many of its sends and receives are pending, and the oldest of them.
  std::uint32_t p2p_requests = 0;
  std::optional<AgedCallInfo> oldest_p2p_request;
  /// Its oldest pending collective, the sends and receives that it has waited longest for, and the
  /// call that has failed it.
  std::vector<Wait> waits;
  Waiter waiter = Waiter::kNone;

  void fields(auto& codec) {
    codec(rank, is_gone, is_stalled, awaits_gpu, collectives, lateness, last, p2p_requests,
          oldest_p2p_request, waits, waiter);
  }
};

/// The state of the connections to one other node, which all groups share.
struct LinkStatus {
  bool is_reached = false;
  bool is_lost = false;
  bool is_open = false;
  /// This is 0 until it has been measured.
  std::int64_t round_trip = 0;
  std::int64_t silence = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  /// A key that sorts links from the healthiest to the least healthy.
  auto badness() const { return std::tuple(is_lost, !is_reached, silence, round_trip); }

  void fields(auto& codec) {
    codec(is_reached, is_lost, is_open, round_trip, silence, bytes_sent, bytes_received);
  }
};

/// A group, as one of its nodes sees it.
struct NodeView {
  static constexpr std::size_t kMaxLinks = 16;

  struct Link {
    Node to{};
    LinkStatus status;

    void fields(auto& codec) { codec(to, status); }
  };

  Node node{};
  std::uint64_t completed = 0;
  /// How many collectives some rank of the node has called that have not ended, and the oldest of
  /// them.
  std::uint32_t pending = 0;
  std::optional<AgedCallInfo> oldest;
  std::vector<RankStatus> ranks;
  /// The least healthy links come first.
  std::vector<Link> links;
  Totals recent;

  void fields(auto& codec) { codec(node, completed, pending, oldest, ranks, links, recent); }
};

}  // namespace huddle::shm
