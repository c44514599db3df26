#pragma once

#include <optional>
#include <vector>

#include "daemon/keys/identity.h"
#include "daemon/net/paths.h"
#include "daemon/net/transport.h"

namespace huddle::daemon {

/// The bytes that a link has carried, including frame headers.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// How a link is doing. The defaults describe one that does not exist.
struct LinkState {
  enum class Stage {
    kUnused,
    /// It is wanted, but has never had a connection.
    kOpening,
    kOpen,
    /// It has lost all of its connections, and is trying to get another.
    kBroken,
  };

  Stage stage = Stage::kUnused;
  bool has_unacknowledged = false;
  Traffic traffic;
};

/// What links need to know about nodes, and what they report.
class LinkOwner : public FrameSink {
 public:
  struct DialInfo {
    /// There is at least one.
    std::vector<Path> paths;
    std::uint16_t port = 0;
    NodeCredential credential;
    /// Whether both nodes can use libfabric, and whether either has asked for nothing else.
    bool has_fabric = false;
    bool needs_fabric = false;
  };

  /// How to connect to a node. Empty if the node has not been in any group with this one.
  virtual std::optional<DialInfo> dial_info_for(const Token& node) = 0;
  /// Whether the node has been in a group with this one, and the credential is really that node's.
  virtual bool authenticate(const Token& node, const NodeCredential& credential) = 0;
  virtual void ask_to_dial(const Token& node) = 0;

  /// The link has a new connection. It `is_resumed` if that takes the place of one that has broken.
  virtual void link_opened(const Token& node, bool is_resumed) = 0;
  /// Called whenever bytes have arrived on the link.
  virtual void link_received(const Token& node) = 0;
  /// The link's last connection has ended, or none could be opened. The link keeps its frames and
  /// tries again, unless the owner closes it, which it may do from here.
  virtual void link_down(const Token& node, const StatusError& reason) = 0;
  /// On one of several paths, the other end has closed the connection, and its control port then
  /// refused another. The control channel may be on a path that is down, and hear nothing of that.
  virtual void link_hung_up(const Token& node) = 0;
  virtual void stranger_dropped(const StatusError& reason) = 0;

 protected:
  ~LinkOwner() = default;
};

}  // namespace huddle::daemon
