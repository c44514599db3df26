// What a link carries: frames of any number of groups, each a fixed header and a bounded payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/token.h"

namespace huddle::daemon {

/// The version of the protocol between daemons. It covers frames, control messages, plans and slice
/// sizes. All nodes of a group must have the same version.
inline constexpr std::uint32_t kPeerProtocol = 5;
/// Writes of 1 MiB are 12% faster on loopback, but other jobs' small calls then wait four times as
/// long.
inline constexpr std::uint32_t kMaxFrameBytes = 256 << 10;

/// Names one direction between two nodes of one group. It is derived from the group's secret, so
/// it both routes a frame or a control message and shows that a member sent it.
using RouteToken = Token;

enum class FrameKind : std::uint32_t {
  /// The data of one of a plan's transfers.
  kData,
  /// One step of the check that all ranks' signatures match.
  kSummary,
  /// Allows the receiver to send this call's slices below `slice`. It has no payload.
  kCredit,
  /// A rank's list of counts, sent to find where the ranks' lists differ.
  kList,
  /// A point-to-point protocol message about a send and its receive. It is not part of any call.
  kP2pMessage,
  /// Fragment number `slice` of a point-to-point send. `tag` is the sending rank, and `call` is
  /// that rank's number for the send.
  kFragment,
  /// The group has ended on the sender, and no frame of it follows. It has no payload.
  kLast,
};

struct FrameId {
  std::uint64_t call = 0;
  FrameKind kind = FrameKind::kData;
  std::uint32_t slice = 0;
  std::uint32_t tag = 0;
};

struct FrameHeader {
  RouteToken route_token;
  std::uint64_t call = 0;
  FrameKind kind = FrameKind::kData;
  std::uint32_t slice = 0;
  std::uint32_t tag = 0;
  std::uint32_t bytes = 0;

  bool operator==(const FrameHeader&) const = default;
};

static_assert(sizeof(FrameHeader) == 40 && std::has_unique_object_representations_v<FrameHeader>);

}  // namespace huddle::daemon
