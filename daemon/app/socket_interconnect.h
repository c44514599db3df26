#pragma once

#include <optional>

#include "daemon/cluster/zmq/control.h"
#include "daemon/net/tcp/link_table.h"

namespace huddle::daemon {

/// The daemon's real network: ZeroMQ for control messages on one port, and TCP links on the next.
/// With a cluster key, they use CURVE and TLS.
class SocketInterconnect final : public Interconnect {
 public:
  SocketInterconnect(EventLoop& loop, const Token& self, const Timeouts& timeouts,
                     const std::optional<ClusterKey>& key)
      : loop_(loop), self_(self), timeouts_(timeouts), key_(key) {}

  std::uint16_t listen(const ListenAddresses& where, Owner& owner) override {
    std::vector<PeerPorts> all = listen_for_peers(where);
    if (!control_) control_.emplace(loop_, key_, owner);
    if (!links_) links_.emplace(loop_, self_, timeouts_, key_, owner);
    for (PeerPorts& ports : all) {
      control_->accept_from(std::move(ports.control), ports.control_endpoint);
      links_->accept_from(std::move(ports.data));
    }
    return all.front().control_endpoint.port;
  }

  std::unique_ptr<ControlChannel> connect(const Endpoint& endpoint,
                                          ControlChannel::Events events) override {
    return control_->connect(endpoint, std::move(events));
  }

  void ping_link(const Token& node) override { links_->ping(node); }
  void close_link(const Token& node) override { links_->close(node); }
  LinkState link_state(const Token& node) const override { return links_->state(node); }
  bool has_unacknowledged(const Token& node, const RouteToken& route_token) const override {
    return links_->has_unacknowledged(node, route_token);
  }
  void send(const Token& node, OutgoingFrame frame) override {
    links_->send(node, std::move(frame));
  }
  void withdraw(const Token& node, const SendWaiter& waiter) override {
    links_->withdraw(node, waiter);
  }

  /// See LinkTable.
  bool flush() { return links_ && links_->flush(); }
  bool has_links() const { return links_ && !links_->empty(); }
  /// Sends the last control messages, and starts to close the links, when the daemon stops. No
  /// ControlChannel may be left.
  void wind_down() {
    control_.reset();
    if (links_) links_->wind_down();
  }

 private:
  EventLoop& loop_;
  const Token self_;
  const Timeouts timeouts_;
  const std::optional<ClusterKey> key_;
  std::optional<ZmqControl> control_;
  std::optional<LinkTable> links_;
};

}  // namespace huddle::daemon
