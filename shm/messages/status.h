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

/// What a call spends its time on. At each moment it is in exactly one phase.
enum class Phase : std::size_t { kWaiting, kQueueing, kCopying, kReducing, kNetwork };

inline constexpr std::array<std::string_view, 5> kPhaseNames{"waiting", "queueing", "copying",
                                                             "reducing", "network"};
using PhaseTimes = std::array<std::int64_t, kPhaseNames.size()>;

/// An operation: the number of a Collective, or one of these values.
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
  /// A collective's number in its group, from 0.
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

/// The rank with the most lateness over some recent collectives.
struct Straggler : Lateness {
  /// Lateness below this comes from the scheduler, and does not count.
  static constexpr std::int64_t kLeast = 1'000'000;

  /// How many collectives were considered.
  std::uint64_t among = 0;
  /// The time from the start of the first of them to the end of the last.
  std::int64_t span = 0;

  void fields(auto& codec) { codec(static_cast<Lateness&>(*this), among, span); }
};

struct RankStatus {
  Rank rank{};
  bool is_gone = false;
  /// A call that this rank has made is waiting for the rank to copy its buffer, or for its GPU.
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

struct GroupStatus {
  /// How many calls count as recent.
  static constexpr std::size_t kRecent = 100;

  enum class State : std::int32_t { kJoining, kRunning, kFailed, kEnded };

  std::string name;
  /// The id is the same on all of the group's nodes. It is not secret.
  std::string id;
  std::uint32_t user = 0;
  std::uint32_t size = 0;
  State state = State::kJoining;
  /// Why the group has failed.
  std::string cause;
  /// The time since the group was created, or since it ended or failed.
  std::int64_t age = 0;

  // These four are measured on this node.
  Totals totals;
  Totals recent;
  /// This is left out of the status that feeds the metrics.
  std::optional<Straggler> straggler;
  /// The lateness of ranks on other nodes, over the collectives that they were the last to call.
  std::vector<Lateness> remote_lateness;

  /// This node's view comes first. There are none once the group's ranks here have all gone.
  std::vector<NodeView> views;
  /// Each node's host and each rank's process. They are given only to the `huddle` command, and
  /// only with views.
  std::vector<std::string> hosts;
  std::vector<RankInfo> ranks;
  /// Recent calls, oldest first, if the trace was asked for.
  std::vector<TraceEntry> trace;

  void fields(auto& codec) {
    codec(name, id, user, size, state, cause, age, totals, recent, straggler, remote_lateness,
          views, hosts, ranks, trace);
  }
};

struct PeerStatus {
  Token id;
  std::string host;
  /// The peer's control port, as "ADDR:PORT".
  std::string address;
  LinkStatus link;

  void fields(auto& codec) { codec(id, host, address, link); }
};

struct UserStatus {
  struct Use {
    /// The resource's name, as the configuration spells it.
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

/// A process that has connected to the daemon, and is still waiting for its group's other ranks in
/// the store.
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
  /// The addresses that the daemon would announce to peers, or else why it has none.
  std::vector<std::string> addresses;
  std::string address_fault;

  std::vector<PeerStatus> peers;
  std::vector<UserStatus> users;
  std::vector<Joiner> joiners;
  /// The newest groups come first, and those that have ended come last.
  std::vector<GroupStatus> groups;

  void fields(auto& codec) {
    codec(id, host, release, is_private, has_cluster_key, uptime, epoch, listen, metrics,
          descriptor_limit, addresses, address_fault, peers, users, joiners, groups);
  }
};

}  // namespace huddle::shm
