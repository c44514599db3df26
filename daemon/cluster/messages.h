// What daemons say to each other over ZeroMQ.
#pragma once

#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "base/clock.h"
#include "daemon/keys/identity.h"
#include "daemon/net/frame.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

/// All of the sender's ranks have their board, or after OpenLinks, its links are open. It goes to
/// node 0, or after a shrink to every node.
struct Ready {
  void fields(auto& /*codec*/) {}
};

/// To node 0, from a node that has said Ready: fail the join, unless it has succeeded already.
struct Withdrawal {
  StatusError cause;

  void fields(auto& codec) { codec(cause); }
};

/// From node 0, in a group with eager links: every node knows the group.
struct OpenLinks {
  void fields(auto& /*codec*/) {}
};

/// From node 0: every node is ready, so every node knows the group.
struct Start {
  void fields(auto& /*codec*/) {}
};

/// The group has failed on the sender, which says so once, to every node. Its first `completed`
/// calls need nothing more from it, and may still succeed elsewhere. The later ones fail.
struct Ended {
  std::uint64_t completed = 0;
  StatusError cause;
  /// Whether the join had succeeded. This can overtake node 0's Start.
  bool started = false;
  /// The leaving that had closed its collectives before, if any. This can overtake that news too.
  std::optional<StatusError> collectives_error;
  /// The nodes that the sender has given up, and will go on without.
  std::vector<shm::Node> given_up;

  void fields(auto& codec) { codec(completed, cause, started, collectives_error, given_up); }
};

/// One of the sender's ranks has left. Collectives from `completed` on fail, as under Ended, but
/// the other ranks may go on sending to each other.
struct Left {
  shm::Rank rank{};
  std::uint64_t completed = 0;
  /// This rank's leaving, or the earlier one that it followed from, whose news this may overtake.
  StatusError cause;
  /// A letter says the same, and the rank's parcels must not be failed before that has come.
  bool also_on_link = false;

  void fields(auto& codec) { codec(rank, completed, cause, also_on_link); }
};

/// A call has timed out: who is holding it up?
struct TimeoutQuery {
  std::uint64_t call = 0;

  void fields(auto& codec) { codec(call); }
};

struct TimeoutReport {
  struct AbsentRank {
    shm::Rank rank{};
    /// How many calls it has made.
    std::uint64_t posted = 0;

    void fields(auto& codec) { codec(rank, posted); }
  };

  std::uint64_t call = 0;
  /// Ranks that have not made the call.
  std::vector<AbsentRank> absent;
  /// Ranks that have stopped copying their private buffers.
  std::vector<shm::Rank> stalled;
  /// Whether they are all held up by earlier work on their GPUs.
  bool await_gpus = false;

  void fields(auto& codec) { codec(call, absent, stalled, await_gpus); }
};

/// What a node knows of a rank's part in a shrink. A later state is the better knowledge.
enum class RankState : std::uint8_t {
  kIn,
  /// Its node has been given up, and it may be going on with others.
  kUnknown,
  /// It will not go on, but may have helped another side to.
  kOutButMayHaveVoted,
  /// It has died, left or been refused, and no side that leaves this node out has counted it.
  kOut,
};

/// The sender's view of a shrink. See ShrinkAgreement.
struct ShrinkVote {
  /// By rank.
  std::vector<RankState> states;
  bool is_settled = false;
  bool is_final = false;
  /// In a final one: why the survivors may not go on.
  std::optional<StatusError> refusal;
  /// As in shm::Shrink.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(states, is_settled, is_final, refusal, timeout_ms); }
};

/// The answer to any of the messages above, from a node that does not have the group.
struct UnknownGroup {
  void fields(auto& /*codec*/) {}
};

/// Answered by the receiver's view of the group, if it has the group.
struct ViewRequest {
  void fields(auto& /*codec*/) {}
};

/// These ranks of the sender will have no part in a shrink.
struct Excluded {
  std::vector<shm::Rank> ranks;
  /// Those of them that have died.
  std::vector<shm::Rank> dead;

  void fields(auto& codec) { codec(ranks, dead); }
};

using GroupMessage =
    std::variant<Ready, Withdrawal, OpenLinks, Start, Ended, Left, TimeoutQuery, TimeoutReport,
                 ShrinkVote, UnknownGroup, ViewRequest, shm::NodeView, Excluded>;

/// Answered by an Echo. Times are the nanoseconds of a steady clock.
struct Heartbeat {
  std::int64_t sent = Clock::now().time_since_epoch().count();

  void fields(auto& codec) { codec(sent); }
};

struct Echo {
  std::int64_t sent = 0;
  std::int64_t echoed = Clock::now().time_since_epoch().count();

  void fields(auto& codec) { codec(sent, echoed); }
};

/// The sender wants a link, and it is the receiver's part to dial.
struct DialMe {
  void fields(auto& /*codec*/) {}
};

/// The sender has given the receiver up and will close this connection, but is not dying.
struct Goodbye {
  void fields(auto& /*codec*/) {}
};

struct ForGroup {
  RouteToken route_token;
  /// For UnknownGroup, whose sender cannot work it out.
  RouteToken return_token;
  GroupMessage message;

  void fields(auto& codec) { codec(route_token, return_token, message); }
};

using ControlMessage = std::variant<Heartbeat, DialMe, ForGroup, Echo, Goodbye>;

/// The protocol comes first in every version.
struct Envelope {
  std::uint32_t protocol = kPeerProtocol;
  Token from;
  Token to;
  NodeCredential credential{};
  ControlMessage message;

  void fields(auto& codec) { codec(protocol, from, to, credential, message); }
};

}  // namespace huddle::daemon
