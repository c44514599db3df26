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

/// The first message to a new contact, which answers with a reply and with all that it has
/// announced so far.
struct Hello {
  bool is_reply = false;

  void fields(auto& codec) { codec(is_reply); }
};

/// To the sender's parent in the join's tree. On the sender and on all nodes below it, the ranks
/// have mapped the control segment.
struct Ready {
  /// They have opened their links too, after OpenLinks.
  bool has_links = false;

  void fields(auto& codec) { codec(has_links); }
};

// Each node announces the next three when it first hears them, so they reach all.

/// Asks for the join to fail, unless it has succeeded already. It comes from a node that has sent
/// Ready, and any node that has not may grant it.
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

/// The group has failed on the sender, which announces that once. The first `completed`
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

/// A collective has timed out on some node, which asks who is holding it up. Each node passes the
/// query on to its neighbours, and sends TimeoutReports to the one that it first got it from.
struct TimeoutQuery {
  std::uint64_t call = 0;
  Token id;

  void fields(auto& codec) { codec(call, id); }
};

struct TimeoutReport {
  struct AbsentRank {
    shm::Rank rank{};
    /// How many collectives the rank has posted.
    std::uint64_t posted = 0;

    void fields(auto& codec) { codec(rank, posted); }
  };

  std::uint64_t call = 0;
  /// The ranks that have not made the call.
  std::vector<AbsentRank> absent;
  /// The ranks that have stopped copying their buffers.
  std::vector<shm::Rank> stalled;
  /// Whether the stalled ranks are all held up by earlier work on their GPUs.
  bool await_gpus = false;
  /// The query's id, and the nodes whose ranks this report covers.
  Token id;
  std::vector<shm::Node> nodes;

  void fields(auto& codec) { codec(call, absent, stalled, await_gpus, id, nodes); }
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
  struct Exclusion {
    shm::Rank rank{};
    RankState state{};

    void fields(auto& codec) { codec(rank, state); }
  };

  /// The ranks that are not kIn, in rank order.
  std::vector<Exclusion> exclusions;
  bool is_settled = false;
  bool is_final = false;
  /// In a final vote, the reason why the survivors may not go on.
  std::optional<StatusError> refusal;
  /// See shm::Shrink.
  std::int64_t timeout_ms = 0;
  /// The receiver is the sender's parent, and all nodes below the sender have voted the same.
  bool is_for_subtree = false;

  void fields(auto& codec) {
    codec(exclusions, is_settled, is_final, refusal, timeout_ms, is_for_subtree);
  }
};

/// The answer of a node that does not have the group.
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

/// What the sender has heard of the group from any node, and has not yet told the receiver. See
/// Gossip.
struct News {
  struct Departure {
    /// As for a rank in Left, and in the two lists of Excluded.
    enum class Kind : std::uint8_t { kLeft, kExcluded, kDead };

    shm::Rank rank{};
    Kind kind{};

    void fields(auto& codec) { codec(rank, kind); }
  };

  std::vector<Departure> departures;
  /// Of each of these messages, the one that lets the fewest collectives complete.
  std::optional<Left> left;
  std::optional<Ended> ended;

  void fields(auto& codec) { codec(departures, left, ended); }
};

using GroupMessage = std::variant<Hello, Ready, Withdrawal, OpenLinks, Start, Ended, Left, Excluded,
                                  News, TimeoutQuery, TimeoutReport, ShrinkVote, UnknownGroup>;

/// It is answered by an Echo. Times are in nanoseconds, on the steady clock of the node that took
/// them.
struct Heartbeat {
  std::int64_t sent = Clock::now().time_since_epoch().count();
  /// Unless this is set, the receiver may forget the sender.
  bool is_needed = true;

  void fields(auto& codec) { codec(sent, is_needed); }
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
  /// The receiver may not have the group yet, so it sends no UnknownGroup.
  bool may_be_early = false;

  void fields(auto& codec) { codec(route_token, return_token, message, may_be_early); }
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
  /// Hashes of the sender and the nodes that it has asked, and of the nodes that the origin knows.
  std::uint64_t asked = 0;
  std::uint64_t known = 0;

  void fields(auto& codec) { codec(id, purpose, origin, asked, known); }
};

/// A node sends an answer for each of its groups, which has nothing else, and then a last one.
struct SurveyAnswer {
  Token id;
  shm::JobNode node;
  bool is_last = true;
  /// That node prints the job's warnings, or has the better claim to.
  bool objects = false;
  /// The nodes that it knows of, if the origin knows of others.
  std::vector<shm::JobNode> asked;

  void fields(auto& codec) { codec(id, node, is_last, objects, asked); }
};

/// A message to a job. Unlike a group, a job has no secret, and outlasts its groups for a moment.
/// So the receiver takes it only if the job runs on the sender's node, and as that user.
struct ForJob {
  std::uint64_t job = 0;
  std::uint32_t from_user = 0;
  std::uint32_t to_user = 0;
  std::variant<SurveyRequest, std::vector<SurveyAnswer>> message;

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
