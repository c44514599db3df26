// What a daemon can tell about itself and its groups. The same description feeds the metrics,
// passes between a group's nodes, and goes to the `huddle` command. Times are in nanoseconds.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "shm/messages/roster.h"

namespace huddle::shm {

/// What a call's time goes on. At each moment it is in just one of these.
enum class Phase : std::size_t { kWaiting, kQueueing, kCopying, kReducing, kNetwork };

inline constexpr std::array<std::string_view, 5> kPhaseNames{"waiting", "queueing", "copying",
                                                             "reducing", "network"};
using PhaseTimes = std::array<std::int64_t, kPhaseNames.size()>;

/// A Collective, or one of these.
enum class Op : std::int32_t { kSend = -1, kReceive = -2, kUnknown = -3 };

/// A rank may post any number as its collective, and that must not pass for a send.
inline Op op_of(Collective collective) {
  return is_valid(collective) ? static_cast<Op>(collective) : Op::kUnknown;
}
constexpr bool is_p2p(Op op) { return op == Op::kSend || op == Op::kReceive; }

inline std::string_view name(Op op) {
  if (is_p2p(op)) return op == Op::kSend ? "send" : "recv";
  const auto collective = static_cast<Collective>(op);
  return is_valid(collective) ? name(collective) : "unknown";
}

/// A call, as one rank made it.
struct CallInfo {
  Op op{};
  /// Of a collective, from 0.
  std::uint64_t number = 0;
  /// Of a send or a receive.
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
  /// By that node's steady clock.
  std::int64_t start = 0;
  std::int64_t duration = 0;
  /// They add up to the duration, or are all 0 if the group failed first.
  PhaseTimes phases{};
  huddle_status status = HUDDLE_OK;
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
  /// Whose send or receive it was, or who was the last to call the collective.
  std::int32_t rank = kNobody;
  /// Of that last rank behind the first, less what has counted for earlier calls already.
  std::int64_t lateness = 0;

  void fields(auto& codec) {
    codec(static_cast<CallInfo&>(*this), start, duration, phases, status, algorithm, rank,
          lateness);
  }
};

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

/// The rank that has been the last by the most, among some recent collectives.
struct Straggler : Lateness {
  /// To be last by less than this is the scheduler's doing, and does not count.
  static constexpr std::int64_t kLeast = 1'000'000;

  std::uint64_t among = 0;
  /// From the start of the first of those to the end of the last.
  std::int64_t span = 0;

  void fields(auto& codec) { codec(static_cast<Lateness&>(*this), among, span); }
};

struct RankStatus {
  Rank rank{};
  bool is_gone = false;
  /// A call that it has made is waiting for it to copy its buffer, or for its GPU.
  bool is_stalled = false;
  std::uint64_t collectives = 0;
  std::int64_t lateness = 0;
  std::optional<AgedCallInfo> last;
  /// How many of its sends and receives are pending, and the oldest of them.
  std::uint32_t p2p_requests = 0;
  std::optional<AgedCallInfo> oldest_p2p_request;

  void fields(auto& codec) {
    codec(rank, is_gone, is_stalled, collectives, lateness, last, p2p_requests, oldest_p2p_request);
  }
};

/// Of the connections to one other node, which all groups share.
struct LinkStatus {
  bool is_reached = false;
  bool is_lost = false;
  bool is_open = false;
  /// 0 until it has been measured.
  std::int64_t round_trip = 0;
  std::int64_t silence = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;

  /// The peer takes calls, but no answer has ever come from it.
  bool is_one_way() const { return is_reached && round_trip == 0; }
  /// To sort by.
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
  /// Collectives that some rank of the node has called, and the oldest of them.
  std::uint32_t pending = 0;
  std::optional<AgedCallInfo> oldest;
  std::vector<RankStatus> ranks;
  /// The worst ones first.
  std::vector<Link> links;
  Totals recent;

  void fields(auto& codec) { codec(node, completed, pending, oldest, ranks, links, recent); }
};

struct GroupStatus {
  /// How many calls count as recent.
  static constexpr std::size_t kRecent = 100;

  enum class State : std::int32_t { kJoining, kRunning, kFailed, kEnded };

  std::string name;
  /// The same on all of its nodes, and no secret.
  std::string id;
  std::uint32_t user = 0;
  std::uint32_t size = 0;
  State state = State::kJoining;
  /// Why it has failed.
  std::string cause;
  /// Since it was founded, or since it ended or failed.
  std::int64_t age = 0;

  // On this node.
  Totals totals;
  Totals recent;
  /// Not for the metrics.
  std::optional<Straggler> straggler;
  /// Ranks of other nodes, over the collectives that they were the last to call.
  std::vector<Lateness> remote_lateness;

  /// This node's comes first. None once the group's ranks here have all gone.
  std::vector<NodeView> views;
  /// By node, and by rank. Only for the command, and only with views.
  std::vector<std::string> hosts;
  std::vector<RankInfo> ranks;
  /// Oldest first, if it was asked for.
  std::vector<TraceEntry> trace;

  void fields(auto& codec) {
    codec(name, id, user, size, state, cause, age, totals, recent, straggler, remote_lateness,
          views, hosts, ranks, trace);
  }
};

struct PeerStatus {
  Token id;
  std::string host;
  /// "ADDR:PORT", for control.
  std::string address;
  LinkStatus link;

  void fields(auto& codec) { codec(id, host, address, link); }
};

struct UserStatus {
  struct Use {
    /// As the configuration spells it.
    std::string resource;
    std::uint64_t used = 0;
    std::optional<std::uint64_t> quota;

    void fields(auto& codec) { codec(resource, used, quota); }
  };

  std::uint32_t user = 0;
  /// Memory comes first.
  std::vector<Use> uses;

  void fields(auto& codec) { codec(user, uses); }
};

/// A process that has greeted the daemon, and is still meeting its group's other ranks in the
/// store.
struct Joiner {
  std::int32_t pid = 0;
  std::uint32_t user = 0;
  std::int64_t age = 0;

  void fields(auto& codec) { codec(pid, user, age); }
};

struct DaemonStatus {
  Token id;
  std::string host;
  std::string release;
  bool is_private = false;
  bool has_cluster_key = false;
  std::int64_t uptime = 0;
  /// What to add to its steady clock to get Unix time.
  std::int64_t epoch = 0;
  /// "ADDR:PORT" or "off".
  std::string listen;
  std::string metrics;
  std::uint64_t descriptor_limit = 0;
  /// What it would announce to peers, or else why it cannot.
  std::vector<std::string> addresses;
  std::string address_fault;

  std::vector<PeerStatus> peers;
  std::vector<UserStatus> users;
  std::vector<Joiner> joiners;
  /// The youngest first, and those that are over last.
  std::vector<GroupStatus> groups;

  void fields(auto& codec) {
    codec(id, host, release, is_private, has_cluster_key, uptime, epoch, listen, metrics,
          descriptor_limit, addresses, address_fault, peers, users, joiners, groups);
  }
};

}  // namespace huddle::shm
