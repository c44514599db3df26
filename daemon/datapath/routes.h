#pragma once

#include <functional>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/clock.h"
#include "daemon/net/transport.h"
#include "shm/collective/ids.h"

namespace huddle::daemon {

using shm::Node;

/// Sends one group's frames to its other nodes. It turns a node's number within the group into the
/// node id and the route token that the transport needs.
class Routes {
 public:
  struct Route {
    Token node;
    RouteToken outgoing;
    /// How far that node's clock is ahead of this node's, once that is known.
    const std::optional<Duration>* ahead = nullptr;
  };

  /// `routes` is indexed by node, and this node's own entry is unused. Neither function may call
  /// back into the transport.
  Routes(Transport& transport, const Share& share, std::vector<Route> routes,
         std::function<void()> on_sent, std::function<bool()> has_aborted_rank)
      : transport_(transport),
        share_(share),
        routes_(std::move(routes)),
        on_sent_(std::move(on_sent)),
        has_aborted_rank_(std::move(has_aborted_rank)) {}

  /// Sends a payload that the transport takes over. It cannot be withdrawn, so it goes out even if
  /// the group ends meanwhile.
  void send_bcopy(Node to, const FrameId& id, std::string payload) {
    const FrameHeader header = header_for(to, id, payload.size());
    transport_.send(routes_[index(to)].node,
                    {.header = header, .owned = std::move(payload), .share = share_});
  }
  /// Sends without a copy. The payload must stay valid until `waiter` is told that it has been
  /// sent, or until `withdraw`. See OutgoingFrame for `is_volatile`.
  void send_zcopy(Node to, const FrameId& id, std::span<const std::byte> payload,
                  SendWaiter& waiter, bool is_volatile) {
    transport_.send(
        routes_[index(to)].node,
        {header_for(to, id, payload.size()), &waiter, payload.data(), {}, share_, is_volatile});
  }
  void withdraw(Node to, const SendWaiter& waiter) {
    transport_.withdraw(routes_[index(to)].node, waiter);
  }
  std::optional<Duration> clock_ahead(Node node) const {
    const auto* ahead = routes_[index(node)].ahead;
    return ahead != nullptr ? *ahead : std::nullopt;
  }
  /// A waiter calls this when its frame has been sent, so that the group is polled again.
  void on_sent() const { on_sent_(); }
  /// Whether some rank of this node has given the group up, and may be refilling its buffers.
  bool has_aborted_rank() const { return has_aborted_rank_(); }

 private:
  FrameHeader header_for(Node to, const FrameId& id, std::size_t bytes) const {
    // The receiver would close the link on such a frame, and other groups need the link.
    if (bytes > kMaxFrameBytes) throw std::length_error("a frame is too large");
    return {routes_[index(to)].outgoing,      id.call, id.kind, id.slice, id.tag,
            static_cast<std::uint32_t>(bytes)};
  }

  Transport& transport_;
  const Share share_;
  std::vector<Route> routes_;
  std::function<void()> on_sent_;
  std::function<bool()> has_aborted_rank_;
};

}  // namespace huddle::daemon
