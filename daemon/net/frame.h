// What a link carries: frames of any number of groups, each a fixed header and a bounded payload.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "base/token.h"

namespace huddle::daemon {

/// Covers frames, control messages, plans and slice sizes. All of a group's nodes have the same.
inline constexpr std::uint32_t kPeerProtocol = 2;
inline constexpr std::uint32_t kMaxFrameBytes = 256 << 10;

/// Names one direction between two nodes of one group. It is derived from the group's secret, so
/// it both routes a frame or a control message and shows that a member sent it.
using RouteToken = Token;

enum class FrameKind : std::uint32_t {
  /// A transfer of a plan.
  kData,
  /// The same, straight from a rank's buffer, and not to be used until its seal has come.
  kUncommittedData,
  /// No payload: the rank had not quit when the frame of this slice and tag had left its buffer.
  kCommit,
  /// A step of the comparison of signatures.
  kSummary,
  /// No payload: the receiver may send this call's slices below `slice`.
  kCredit,
  /// A rank's list of counts, sent to find where lists differ.
  kList,
  /// A message about a send and its receive. Letters are not part of any call.
  kP2pMessage,
  /// Piece `slice` of the send that rank `tag` numbered `call`.
  kFragment,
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
};

static_assert(sizeof(FrameHeader) == 40 && std::has_unique_object_representations_v<FrameHeader>);

/// Where a link delivers.
class FrameSink {
 public:
  /// Where the whole payload goes, or null to drop it. It is asked again before every read, so the
  /// answer may turn to null in mid-frame.
  virtual std::byte* recv_buffer(const FrameHeader& header) = 0;
  virtual void on_recv(const FrameHeader& header) = 0;

 protected:
  ~FrameSink() = default;
};

}  // namespace huddle::daemon
