// What passes over the Unix socket. A connection belongs to one rank of one group, and carries only
// set-up, tear-down and descriptors: calls go through the control segment.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "base/error.h"
#include "shm/memory/control_segment.h"
#include "shm/messages/job_status.h"

namespace huddle::shm {

/// The version of these messages, of the control segment, of the records in the store and of the
/// CUDA helper's messages. Both ends must have the same.
inline constexpr std::uint32_t kClientProtocol = 7;
inline constexpr std::string_view kRelease = HUDDLE_RELEASE;
inline constexpr std::string_view kServiceSocket = "/run/huddle/huddled.sock";
/// `huddled FLAG SOCKET DAEMON_UID TICKET` is a CUDA helper. It prints kHelperReady once the daemon
/// has answered it, or else why it failed.
inline constexpr std::string_view kHelperFlag = "--cuda-helper";
inline constexpr std::string_view kHelperReady = "huddled-cuda: ready\n";

/// Answered by Welcome. Hello and StatusError keep their layout and index in every protocol, so
/// that any two versions can tell each other apart.
struct Hello {
  std::uint32_t protocol = kClientProtocol;
  std::string release{kRelease};

  void fields(auto& codec) { codec(protocol, release); }
};

/// The group spans nodes, so the daemon must be reachable. Answered by Welcome, with addresses.
struct Listen {
  /// The interfaces to announce, separated by commas. Empty for all.
  std::string interfaces;
  /// If this is false, loopback is enough.
  bool spans_machines = false;
  TransportChoice transport{};

  void fields(auto& codec) { codec(interfaces, spans_machines, transport); }
};

/// Answered by Attached at once, and by ControlSegmentReady when all of the node's ranks have
/// attached.
struct Attach {
  Roster roster;
  Rank rank{};
  std::int64_t timeout_ms = 0;
  /// Stands in for the roster's secret. It is this node's entry in the Attached that rank 0 was
  /// given.
  std::optional<Token> encrypted_secret;
  /// Set by rank 0, which will pass the roster on through a store.
  bool wants_encrypted_secrets = false;
  /// The group's peer timeout on this node, or 0 for the daemon's.
  std::uint32_t peer_timeout_ms = 0;
  /// After a FoundRoster that had the roster, its round stands in for it.
  std::optional<Token> round;

  void fields(auto& codec) {
    codec(roster, rank, timeout_ms, encrypted_secret, wants_encrypted_secrets, peer_timeout_ms,
          round);
  }
};

/// Sent before Attach in a large group, so that only one rank of a node fetches the roster from the
/// store. Answered by FoundRoster, at once for the first rank, and for the others when that one has
/// attached.
struct FindRoster {
  Token round;
  /// After this long, the rank would rather fetch it itself.
  std::uint32_t patience_ms = 0;

  void fields(auto& codec) { codec(round, patience_ms); }
};

/// The rank has all that it needs to take part. Answered by Joined once every rank has said so.
struct ControlSegmentMapped {
  void fields(auto& /*codec*/) {}
};

/// Comes with a sealed memfd, before any call that uses it. Ids are never reused. Not answered: if
/// the daemon cannot map it, those calls are rejected.
struct AddSegment {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

struct DropSegment {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// Lets the daemon tell a rank that left from one that died.
struct Leave {
  /// The process is exiting, and did not call huddle_leave.
  bool by_exiting = false;
  /// Why the rank could not finish joining. The group then fails with this cause. If it has no
  /// culprit, this rank is blamed, and the message is put after its name. After WaitingToJoin and
  /// no Attach, it is the error that the rank has got, with a global rank as its culprit.
  std::optional<StatusError> cause;
  /// The rank waits for the daemon to hang up. If it is the group's last rank on this node, the
  /// daemon does that only once the other nodes have all that the group has sent them.
  bool awaits_delivery = false;

  void fields(auto& codec) { codec(by_exiting, cause, awaits_delivery); }
};

/// Sent in place of Attach by a rank that wants to be among the survivors of a group that has
/// failed. Answered by Shrunk once they are known, and then by ControlSegmentReady.
struct Shrink {
  /// The failed group's id, from its ControlSegmentReady.
  Token group;
  Rank rank{};
  /// How long other ranks that are alive may take to ask the same.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(group, rank, timeout_ms); }
};

/// Sent on the failed group's own connection, by a rank that cannot open another for the shrink.
/// Not answered.
struct CannotShrink {
  /// The daemon puts this message after the rank's name.
  StatusError obstacle;

  void fields(auto& codec) { codec(obstacle); }
};

/// Asks whether a process on this node already holds this rank in a running group. Answered by
/// FoundRank.
struct FindRank {
  /// As in the roster.
  std::uint64_t rendezvous_id = 0;
  std::int32_t size = 0;
  Rank rank{};
  std::int32_t global_rank = 0;

  void fields(auto& codec) { codec(rendezvous_id, size, rank, global_rank); }
};

/// Answered by ExportAnswer. No call may name the export unless that says it is open.
struct AddExport {
  std::uint64_t id = 0;
  Export what;
  /// The ranks of a job that give the same number share a CUDA helper.
  std::uint64_t helper_key = 0;

  void fields(auto& codec) { codec(id, what, helper_key); }
};

/// Sent in place of Attach by a CUDA helper. Answered by HelperAccepted. If it has been accepted,
/// the connection goes on with the messages of daemon/cuda/protocol.h.
struct ServeAsHelper {
  /// From StartHelper.
  std::uint64_t ticket = 0;

  void fields(auto& codec) { codec(ticket); }
};

/// Answers StartHelper.
struct HelperStarted {
  std::uint64_t ticket = 0;
  std::optional<std::string> failure;

  void fields(auto& codec) { codec(ticket, failure); }
};

/// Answers RollCall.
struct Present {
  void fields(auto& /*codec*/) {}
};

/// Answered by ExportAnswer once the export is closed, unless a call or another connection still
/// has it.
struct DropExport {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// Sent in place of Attach by the `huddle` command. Answered by StatusReply, within about a second.
struct Inspect {
  enum class Purpose : std::uint8_t {
    /// All nodes of each job are asked about it.
    kStatus,
    /// They are asked for their latest calls too.
    kReport,
    /// No other node is asked, and each group comes with its trace.
    kTrace,
  };

  Purpose purpose = Purpose::kStatus;
  /// As in Listen.
  std::string interfaces;

  void fields(auto& codec) { codec(purpose, interfaces); }
};

/// Asks for a record that the daemon has kept of one of the user's jobs. Answered by FoundRecord.
struct FindRecord {
  /// 0 is the newest.
  std::uint32_t place = 0;

  void fields(auto& codec) { codec(place); }
};

/// Sent before Attach, by a rank that is in a job already and has waited a while in a join. It is
/// sent again whenever the absent ranks change. The daemon may answer with a Warning at any time.
struct WaitingToJoin {
  std::uint64_t job = 0;
  std::int32_t global_rank = 0;
  JoinWait wait;

  void fields(auto& codec) { codec(job, global_rank, wait); }
};

using Request =
    std::variant<Hello, Listen, Attach, AddSegment, DropSegment, Leave, Shrink, AddExport,
                 DropExport, Inspect, ControlSegmentMapped, CannotShrink, FindRank, FindRecord,
                 WaitingToJoin, ServeAsHelper, HelperStarted, Present, FindRoster>;

struct Welcome {
  NodeInfo node;
  /// The client's uid, as the daemon sees it.
  std::uint32_t user = 0;
  /// The daemon may be killed as soon as its job's ranks have exited.
  bool is_private = false;
  std::uint32_t peer_timeout_ms = 0;

  void fields(auto& codec) { codec(node, user, is_private, peer_timeout_ms); }
};

/// If it `is_here`, this comes with a memfd that holds the Roster without its secret. Otherwise the
/// rank must fetch it.
struct FoundRoster {
  bool is_here = false;

  void fields(auto& codec) { codec(is_here); }
};

struct Attached {
  /// The group's secret, encrypted for each node's daemon, if it was asked for.
  std::vector<Token> encrypted_secrets;

  void fields(auto& codec) { codec(encrypted_secrets); }
};

struct Shrunk {
  /// The survivors' ranks in the failed group, in order.
  std::vector<Rank> survivors;

  void fields(auto& codec) { codec(survivors); }
};

/// Comes with the control segment's memfd, then the doorbell's eventfd. The rank answers
/// ControlSegmentMapped.
struct ControlSegmentReady {
  std::uint32_t local_rank = 0;
  ControlSegmentSize size;
  /// Names the group to this daemon.
  Token group;
  /// How long a call waits for a daemon whose heartbeat has stopped.
  std::uint32_t peer_timeout_ms = 0;

  void fields(auto& codec) { codec(local_rank, size, group, peer_timeout_ms); }
};

/// The daemon says this at least once a minute while it waits for other ranks to join.
struct StillJoining {
  void fields(auto& /*codec*/) {}
};

struct Joined {
  void fields(auto& /*codec*/) {}
};

struct FoundRank {
  std::vector<std::int32_t> pids;

  void fields(auto& codec) { codec(pids); }
};

/// Sent before the completion of each sparse allreduce that succeeds, with a memfd that holds the
/// entries' positions and then their rows.
struct SparseResult {
  std::uint64_t entries = 0;

  void fields(auto& codec) { codec(entries); }
};

struct ExportAnswer {
  std::uint64_t id = 0;
  bool is_open = false;
  /// It was refused because the helper cannot see its GPU. Another helper may.
  bool is_unseen = false;
  /// It was refused for lack of a helper or of quota, so a later attempt may succeed.
  bool is_worth_retrying = false;
  /// Why it could not be opened, or else why the kernel cannot reduce it, in a line at most.
  std::string fault;

  void fields(auto& codec) { codec(id, is_open, is_unseen, is_worth_retrying, fault); }
};

/// Asks a rank to start a CUDA helper. If it fails or is slow to, the other ranks that would share
/// the helper are asked too. The first helper to connect is accepted.
struct StartHelper {
  std::uint64_t helper_key = 0;
  std::uint64_t ticket = 0;

  void fields(auto& codec) { codec(helper_key, ticket); }
};

/// Comes with the read end of the helper's lifeline, unless the helper is not needed. The daemon
/// closes the other end of that pipe to kill the helper.
struct HelperAccepted {
  void fields(auto& /*codec*/) {}
};

/// The rank's CUDA helper is silent, and the daemon asks whether the rank itself is running.
struct RollCall {
  void fields(auto& /*codec*/) {}
};

/// Comes with a memfd that holds a DaemonStatus, since that may not fit in a socket's buffer.
struct StatusReply {
  void fields(auto& /*codec*/) {}
};

/// Comes with the record's file, unless `path` is empty.
struct FoundRecord {
  std::string path;

  void fields(auto& codec) { codec(path); }
};

/// Asks a rank that is waiting for a call to print why. It is ignored if that call has ended.
struct Warning {
  AgedCallInfo call;
  std::string text;

  void fields(auto& codec) { codec(call, text); }
};

using Reply =
    std::variant<StatusError, Welcome, Attached, ControlSegmentReady, SparseResult, Shrunk,
                 ExportAnswer, StatusReply, Joined, FoundRank, FoundRecord, Warning, StartHelper,
                 HelperAccepted, RollCall, StillJoining, FoundRoster>;

}  // namespace huddle::shm
