#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "daemon/net/route_table.h"
#include "daemon/net/transport.h"
#include "shm/collective/ids.h"

namespace huddle::daemon {

using shm::Node;

/// One group's view of the transport. It turns a node's number within the group into the node id
/// and the route tokens that the transport needs.
class Routes {
 public:
  /// `wake` is to have the group polled. Any thread may call `has_aborted_rank`.
  Routes(Transport& transport, const Share& share, RouteTable& table, std::function<void()> wake,
         std::function<bool()> has_aborted_rank)
      : transport_(transport),
        share_(share),
        table_(table),
        wake_(std::move(wake)),
        has_aborted_rank_(std::move(has_aborted_rank)) {}

  /// Has the node watched for failure, because something is expected of it.
  void watch(Node node) { table_.route_to(node); }
  /// Sends a copy of a message. It cannot be cancelled, so it goes out even if the group ends
  /// meanwhile.
  void send_message(Node to, const FrameId& id, std::string_view message);
  /// These fill in the header. See Transport for the rest.
  bool send(Node to, const FrameId& id, Send send);
  void receive(Node from, const FrameId& id, Receive receive);
  void cancel(const std::shared_ptr<Waiter>& waiter);
  void release_sends(Node to);
  /// Whether a thread or a NIC may still touch the buffers of some cancelled send or receive. No
  /// event announces the end of that.
  bool is_draining();

  /// How many bytes must be under way to keep the path to the node busy. It is next to nothing for
  /// a path within one machine that has one connection.
  std::size_t capacity(Node node) const;
  /// The most that any contact needs.
  std::size_t largest_capacity() const;
  std::optional<Duration> clock_ahead(Node node) const {
    const FrameRoute* route = table_.find_route(node);
    return route != nullptr && route->timing != nullptr ? route->timing->ahead : std::nullopt;
  }
  void wake() const { wake_(); }
  /// Whether some rank of this node has given the group up, and may be refilling its buffers.
  bool has_aborted_rank() const { return has_aborted_rank_(); }

 private:
  Transport& transport_;
  const Share share_;
  RouteTable& table_;
  std::function<void()> wake_;
  std::function<bool()> has_aborted_rank_;
  std::vector<std::weak_ptr<Waiter>> cancelled_;
};

}  // namespace huddle::daemon
