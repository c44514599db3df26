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

/// Sends one group's frames to its other nodes.
class Routes {
 public:
  struct Route {
    Token node;
    RouteToken outgoing;
    /// How far its clock is ahead of this node's, once that is known.
    const std::optional<Duration>* ahead = nullptr;
    bool severed = false;
  };

  /// By node; this node's own route is unused. `on_sent` must not call back.
  Routes(Transport& transport, const Share& share, std::vector<Route> routes,
         std::function<void()> on_sent)
      : transport_(transport),
        share_(share),
        routes_(std::move(routes)),
        on_sent_(std::move(on_sent)) {}

  /// Without a waiter to withdraw it, the frame goes out even if the group ends meanwhile.
  void send_bcopy(Node to, const FrameId& id, std::string payload, SendWaiter* waiter = nullptr) {
    if (is_severed(to)) return;
    const FrameHeader header = header_for(to, id, payload.size());
    transport_.send(
        routes_[index(to)].node,
        {.header = header, .waiter = waiter, .owned = std::move(payload), .share = share_});
  }
  void send_zcopy(Node to, const FrameId& id, std::span<const std::byte> payload,
                  SendWaiter& waiter) {
    if (is_severed(to)) return;
    transport_.send(routes_[index(to)].node,
                    {header_for(to, id, payload.size()), &waiter, payload.data(), {}, share_});
  }
  void withdraw(Node to, const SendWaiter& waiter) {
    transport_.withdraw(routes_[index(to)].node, waiter);
  }
  /// The link has ended, perhaps with frames in it. Another may open at once for other groups, but
  /// this one must not use it: a seal or a receipt would then count for a frame that was lost.
  void sever(Node node) { routes_[index(node)].severed = true; }
  bool is_severed(Node node) const { return routes_[index(node)].severed; }
  std::optional<Duration> clock_ahead(Node node) const {
    const auto* ahead = routes_[index(node)].ahead;
    return ahead != nullptr ? *ahead : std::nullopt;
  }
  /// For waiters: the group has something new to look at.
  void on_sent() const { on_sent_(); }

 private:
  FrameHeader header_for(Node to, const FrameId& id, std::size_t bytes) const {
    // The other end would close the link, which other groups need.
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
