// What passes over the Unix socket. A connection belongs to one rank of one group, and carries only
// set-up, tear-down and descriptors: calls go on the board.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>

#include "shm/board.h"
#include "shm/error.h"
#include "shm/roster.h"

namespace huddle::shm {

/// Covers these messages, the board, and the records in the store. Both ends must have the same.
inline constexpr std::uint32_t kClientProtocol = 1;
inline constexpr std::string_view kRelease = HUDDLE_RELEASE;
inline constexpr std::string_view kServiceSocket = "/run/huddle/huddled.sock";

/// Answered by Welcome. Hello and Error keep their layout and index in every protocol, so that any
/// two versions can tell each other apart.
struct Hello {
  std::uint32_t protocol = kClientProtocol;
  std::string release{kRelease};

  void fields(auto& codec) { codec(protocol, release); }
};

/// The group spans nodes, so the daemon must be reachable. Answered by Welcome, with addresses.
struct Listen {
  /// The interfaces to announce, separated by commas. Empty for all.
  std::string interfaces;

  void fields(auto& codec) { codec(interfaces); }
};

/// Answered by Attached at once, and by Joined when every rank has attached.
struct Attach {
  Roster roster;
  Rank rank{};
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(roster, rank, timeout_ms); }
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

/// Tells a rank that left from one that died.
struct Leave {
  /// The process is exiting, and did not call huddle_leave.
  bool by_exiting = false;

  void fields(auto& codec) { codec(by_exiting); }
};

/// In place of Attach: the rank wants a place among the survivors of a group that has failed.
/// Answered by Shrunk once they are known, and then by Joined.
struct Shrink {
  /// From that group's Joined.
  Token group;
  Rank rank{};
  /// How long other ranks that are alive may take to ask the same.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(group, rank, timeout_ms); }
};

/// Answered by ExportAnswer. No call may name the export unless that says it is open.
struct AddExport {
  std::uint64_t id = 0;
  Export what;

  void fields(auto& codec) { codec(id, what); }
};

/// Answered by ExportAnswer once it is closed, unless a call or another connection still has it.
struct DropExport {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// In place of Attach, for the `huddle` command. Answered by Findings, within about a second.
struct Inspect {
  /// With each group's trace, in place of the views of its other nodes.
  bool for_trace = false;
  /// As in Listen.
  std::string interfaces;

  void fields(auto& codec) { codec(for_trace, interfaces); }
};

using Request = std::variant<Hello, Listen, Attach, AddSegment, DropSegment, Leave, Shrink,
                             AddExport, DropExport, Inspect>;

struct Welcome {
  NodeCard node;
  /// The client's uid, as the daemon sees it.
  std::uint32_t user = 0;

  void fields(auto& codec) { codec(node, user); }
};

struct Attached {
  void fields(auto& /*codec*/) {}
};

struct Shrunk {
  /// By their old ranks, in order.
  std::vector<Rank> survivors;
  Token secret;

  void fields(auto& codec) { codec(survivors, secret); }
};

/// Comes with the board's memfd, then the doorbell's eventfd.
struct Joined {
  std::uint32_t seat = 0;
  BoardSize size;
  /// Names the group to this daemon.
  Token group;
  /// A daemon whose pulse has stopped for this long is frozen.
  std::uint32_t longest_silence_ms = 0;

  void fields(auto& codec) { codec(seat, size, group, longest_silence_ms); }
};

/// Sent before the verdict of each sparse allreduce that succeeds, with a memfd that holds the
/// entries' positions and then their rows.
struct SparseResult {
  std::uint64_t entries = 0;

  void fields(auto& codec) { codec(entries); }
};

struct ExportAnswer {
  std::uint64_t id = 0;
  bool is_open = false;
  /// Why it could not be opened, in a line at most.
  std::string refusal;

  void fields(auto& codec) { codec(id, is_open, refusal); }
};

/// Comes with a memfd that holds a DaemonStatus, which a socket's buffer might not.
struct Findings {
  void fields(auto& /*codec*/) {}
};

using Reply =
    std::variant<Error, Welcome, Attached, Joined, SparseResult, Shrunk, ExportAnswer, Findings>;

}  // namespace huddle::shm
