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
    bool severed = false;
  };

  /// `routes` is indexed by node, and this node's own entry is unused. `on_sent` must not call back
  /// into the transport.
  Routes(Transport& transport, const Share& share, std::vector<Route> routes,
         std::function<void()> on_sent)
      : transport_(transport),
        share_(share),
        routes_(std::move(routes)),
        on_sent_(std::move(on_sent)) {}

  /// Sends a payload that the transport takes over. A frame without a waiter cannot be withdrawn,
  /// so it goes out even if the group ends meanwhile.
  void send_bcopy(Node to, const FrameId& id, std::string payload, SendWaiter* waiter = nullptr) {
    if (is_severed(to)) return;
    const FrameHeader header = header_for(to, id, payload.size());
    transport_.send(
        routes_[index(to)].node,
        {.header = header, .waiter = waiter, .owned = std::move(payload), .share = share_});
  }
  /// Sends without a copy. The payload must stay valid until `waiter` is told that it has been
  /// sent, or until `withdraw`.
  void send_zcopy(Node to, const FrameId& id, std::span<const std::byte> payload,
                  SendWaiter& waiter) {
    if (is_severed(to)) return;
    transport_.send(routes_[index(to)].node,
                    {header_for(to, id, payload.size()), &waiter, payload.data(), {}, share_});
  }
  void withdraw(Node to, const SendWaiter& waiter) {
    transport_.withdraw(routes_[index(to)].node, waiter);
  }
  /// Notes that the link to a node has ended, so that frames may have been lost. A new link may
  /// open at once for other groups, but this group must not use it: a commit frame or an Ack could
  /// then vouch for a frame that never arrived.
  void sever(Node node) { routes_[index(node)].severed = true; }
  bool is_severed(Node node) const { return routes_[index(node)].severed; }
  std::optional<Duration> clock_ahead(Node node) const {
    const auto* ahead = routes_[index(node)].ahead;
    return ahead != nullptr ? *ahead : std::nullopt;
  }
  /// A waiter calls this when its frame has been sent, so that the group is polled again.
  void on_sent() const { on_sent_(); }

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
};

}  // namespace huddle::daemon
