#pragma once

#include <optional>

#include "daemon/cluster/zmq/control.h"
#include "daemon/net/connect/connector.h"

namespace huddle::daemon {

/// The daemon's real network: ZeroMQ for control messages on one port, and links on the next. With
/// a cluster key, they use CURVE and TLS.
class SocketInterconnect final : public Interconnect {
 public:
  SocketInterconnect(EventLoop& loop, ScratchPool& scratch, const Connector::Options& options)
      : loop_(loop), options_(options), connector_(loop, scratch, options_) {}

  std::uint16_t listen(const ListenAddresses& where, Owner& owner) override;
  std::unique_ptr<ControlChannel> connect(const std::vector<Endpoint>& endpoints,
                                          ControlChannel::Events events) override {
    return control_->connect(endpoints, std::move(events));
  }

  Transport& transport() override { return connector_.links(); }
  shm::TransportStatus transport_status() override;
  void ping_link(const Token& node) override { connector_.ping(node); }
  void close_link(const Token& node) override { connector_.close(node); }
  LinkState link_state(const Token& node) const override { return connector_.links().state(node); }
  std::vector<shm::PathStatus> link_paths(const Token& node) const override {
    return connector_.paths(node);
  }
  bool has_unacknowledged(const Token& node, const RouteToken& route_token) const override {
    return connector_.links().has_unacknowledged(node, route_token);
  }

  /// See Connector for these three.
  bool deliver() { return connector_.deliver(); }
  bool flush() { return connector_.flush(); }
  bool prepare_to_sleep() { return connector_.prepare_to_sleep(); }
  bool has_links() const { return !connector_.empty(); }
  /// Sends the last control messages, and starts to close the links, when the daemon stops. No
  /// ControlChannel may be left.
  void wind_down() {
    control_.reset();
    connector_.wind_down();
  }

 private:
  EventLoop& loop_;
  const Connector::Options options_;
  std::optional<shm::TransportStatus> status_;
  std::optional<ZmqControl> control_;
  Connector connector_;
};

}  // namespace huddle::daemon
