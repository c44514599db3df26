// The control messages that daemons send to each other over ZeroMQ.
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

/// All of the sender's ranks have mapped the control segment or, after OpenLinks, all of its links
/// are open. It goes to node 0, or to every node in a shrink's successor.
struct Ready {
  void fields(auto& /*codec*/) {}
};

/// Asks node 0 to fail the join, unless it has succeeded already. It comes from a node that has
/// sent Ready.
struct Withdrawal {
  StatusError cause;

  void fields(auto& codec) { codec(cause); }
};

/// From node 0, in a group with eager links. Every node knows the group now, so open the links.
struct OpenLinks {
  void fields(auto& /*codec*/) {}
};

/// From node 0. Every node is ready, and so knows the group.
struct Start {
  void fields(auto& /*codec*/) {}
};

/// The group has failed on the sender, which says so once to every node. The first `completed`
/// collectives need nothing more from it, and may still succeed elsewhere. The later ones fail.
struct Ended {
  std::uint64_t completed = 0;
  StatusError cause;
  /// Whether the join had succeeded. This message can overtake node 0's Start.
  bool started = false;
  /// Set if a rank's leaving had already failed the sender's collectives. This message can overtake
  /// that rank's Left too.
  std::optional<StatusError> collectives_error;
  /// The nodes that the sender has given up on, and will go on without.
  std::vector<shm::Node> given_up;

  void fields(auto& codec) { codec(completed, cause, started, collectives_error, given_up); }
};

/// One of the sender's ranks has left. Collectives from `completed` on fail, as with Ended, but the
/// other ranks may go on sending to each other.
struct Left {
  shm::Rank rank{};
  std::uint64_t completed = 0;
  /// This rank's leaving, or an earlier one that caused it. This message may overtake the earlier
  /// rank's Left.
  StatusError cause;
  /// A RankLeft follows the rank's p2p messages on the link. Sends and receives that name the rank
  /// must not fail before that has arrived.
  bool also_on_link = false;

  void fields(auto& codec) { codec(rank, completed, cause, also_on_link); }
};

/// A collective has timed out on the sender, which asks who is holding it up. It is answered by a
/// TimeoutReport.
struct TimeoutQuery {
  std::uint64_t call = 0;

  void fields(auto& codec) { codec(call); }
};

struct TimeoutReport {
  struct AbsentRank {
    shm::Rank rank{};
    /// How many collectives the rank has posted.
    std::uint64_t posted = 0;

    void fields(auto& codec) { codec(rank, posted); }
  };

  std::uint64_t call = 0;
  /// The sender's ranks that have not made the call.
  std::vector<AbsentRank> absent;
  /// Its ranks that have stopped copying their buffers.
  std::vector<shm::Rank> stalled;
  /// Whether the stalled ranks are all held up by earlier work on their GPUs.
  bool await_gpus = false;

  void fields(auto& codec) { codec(call, absent, stalled, await_gpus); }
};

/// What a node knows of a rank's part in a shrink. When two differ, the later in this list wins.
/// A side is a set of nodes that a network partition has left together.
enum class RankState : std::uint8_t {
  kIn,
  /// Its node has been given up on, and the rank may be going on with another side.
  kUnknown,
  /// It will not go on, but its node may have voted for another side.
  kOutButMayHaveVoted,
  /// It has died, left or been refused, and no side without this node has counted it.
  kOut,
};

/// The sender's view of a shrink. See ShrinkAgreement.
struct ShrinkVote {
  /// By rank.
  std::vector<RankState> states;
  bool is_settled = false;
  bool is_final = false;
  /// In a final vote, the reason why the survivors may not go on.
  std::optional<StatusError> refusal;
  /// See shm::Shrink.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(states, is_settled, is_final, refusal, timeout_ms); }
};

/// The answer of a node that does not have the group, to any message that precedes this one in
/// GroupMessage.
struct UnknownGroup {
  void fields(auto& /*codec*/) {}
};

/// These ranks of the sender will have no part in a shrink.
struct Excluded {
  std::vector<shm::Rank> ranks;
  /// Those among them that have died.
  std::vector<shm::Rank> dead;

  void fields(auto& codec) { codec(ranks, dead); }
};

using GroupMessage = std::variant<Ready, Withdrawal, OpenLinks, Start, Ended, Left, TimeoutQuery,
                                  TimeoutReport, ShrinkVote, UnknownGroup, Excluded>;

/// It is answered by an Echo. Times are in nanoseconds, on the steady clock of the node that took
/// them.
struct Heartbeat {
  std::int64_t sent = Clock::now().time_since_epoch().count();

  void fields(auto& codec) { codec(sent); }
};

struct Echo {
  std::int64_t sent = 0;
  /// Messages that preceded the heartbeat are missing, and must be sent again.
  bool has_gap = false;
  std::int64_t echoed = Clock::now().time_since_epoch().count();

  void fields(auto& codec) { codec(sent, has_gap, echoed); }
};

/// The sender's link has no connection, and the receiver has the lower id, so it is the one to
/// dial.
struct DialMe {
  void fields(auto& /*codec*/) {}
};

/// The sender has no more use for this connection and will close it, but is not dying.
struct Goodbye {
  void fields(auto& /*codec*/) {}
};

/// A message to the group that the route token names.
struct ForGroup {
  RouteToken route_token;
  /// The token for an UnknownGroup answer, whose sender cannot derive it without the group.
  RouteToken return_token;
  GroupMessage message;

  void fields(auto& codec) { codec(route_token, return_token, message); }
};

/// Asks a node of a job for its part of a shm::JobStatus. See daemon/jobs/survey.h.
struct SurveyRequest {
  /// Each asks for more than the one before it, except for kWarning.
  enum class Purpose : std::uint8_t {
    /// The ranks' waits and states.
    kRootCause,
    /// The same, from a node that means to print the cause. Others may object.
    kWarning,
    /// Links and recent waits too.
    kStatus,
    /// The latest calls too.
    kReport,
  };

  Token id;
  Purpose purpose{};
  /// The node that has started the survey.
  Token origin;
  /// A hash of the job's nodes that the sender knows of, all of which have been asked.
  std::uint64_t asked = 0;

  void fields(auto& codec) { codec(id, purpose, origin, asked); }
};

/// A node with many groups sends several answers, of which all but the last have only groups.
struct SurveyAnswer {
  Token id;
  shm::JobNode node;
  bool is_last = true;
  /// That node prints the job's warnings, or has the better claim to.
  bool objects = false;
  /// The nodes that it has asked in turn.
  std::vector<shm::JobNode> asked;

  void fields(auto& codec) { codec(id, node, is_last, objects, asked); }
};

/// A message to a job. Unlike a group, a job has no secret, and outlasts its groups for a moment.
/// So the receiver takes it only if the job runs on the sender's node, and as that user.
struct ForJob {
  std::uint64_t job = 0;
  std::uint32_t from_user = 0;
  std::uint32_t to_user = 0;
  std::variant<SurveyRequest, SurveyAnswer> message;

  void fields(auto& codec) { codec(job, from_user, to_user, message); }
};

using ControlMessage = std::variant<Heartbeat, DialMe, ForGroup, Echo, Goodbye, ForJob>;

/// A message's place among those between two nodes. See ControlSequence.
struct Sequencing {
  /// 0 for a message that may be lost.
  std::uint64_t number = 0;
  /// The last message before this one that had not been acknowledged, or 0.
  std::uint64_t previous = 0;
  /// The last message that the sender has received.
  std::uint64_t acknowledged = 0;

  void fields(auto& codec) { codec(number, previous, acknowledged); }
};

/// Wraps every control message. The protocol number comes first in every version.
struct Envelope {
  std::uint32_t protocol = kPeerProtocol;
  Token from;
  Token to;
  NodeCredential credential{};
  Sequencing place;
  ControlMessage message;

  void fields(auto& codec) { codec(protocol, from, to, credential, place, message); }
};

}  // namespace huddle::daemon
