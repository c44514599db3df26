#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "daemon/transport/link.h"
#include "daemon/transport/link_owner.h"

namespace huddle::daemon {

/// Carries control messages to one peer, in order. They wait until it has connected.
class Line {
 public:
  virtual ~Line() = default;

  virtual void send(std::string_view message) = 0;
  /// Whether something that could be a daemon has ever answered.
  virtual bool reached() const = 0;
};

/// The control plane and the data plane, as the cluster sees them. The daemon's are sockets.
class Planes : public Transport {
 public:
  class Owner : public LinkOwner {
   public:
    /// Takes any bytes. False if they are not a daemon's message to this node.
    virtual bool on_message(std::string_view bytes) = 0;

   protected:
    ~Owner() = default;
  };

  /// Comes before all the rest. Returns the endpoint, with the port that it got.
  virtual Endpoint listen(const Endpoint& endpoint, Owner& owner) = 0;

  /// `on_hang_up` is called if the connection drops, after which the line carries nothing. It must
  /// not destroy the line.
  virtual std::unique_ptr<Line> connect(const Endpoint& endpoint,
                                        std::function<void()> on_hang_up) = 0;

  virtual void open_link(const shm::Token& node) = 0;
  virtual void close_link(const shm::Token& node) = 0;
  virtual bool has_link(const shm::Token& node) const = 0;
  /// Over the present link.
  virtual Traffic traffic_with(const shm::Token& node) const = 0;

 protected:
  ~Planes() = default;
};

}  // namespace huddle::daemon
