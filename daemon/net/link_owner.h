#pragma once

#include <optional>

#include "daemon/keys/identity.h"
#include "daemon/net/endpoint.h"
#include "daemon/net/frame.h"

namespace huddle::daemon {

/// What links need to know about nodes, and what they report.
class LinkOwner : public FrameSink {
 public:
  struct DialInfo {
    Endpoint endpoint;
    NodeCredential credential;
  };

  /// How to connect to a node. Empty if the node has not been in any group with this one.
  virtual std::optional<DialInfo> dial_info_for(const Token& node) = 0;
  /// Whether the node has been in a group with this one, and the credential is really that node's.
  virtual bool authenticate(const Token& node, const NodeCredential& credential) = 0;
  virtual void ask_to_dial(const Token& node) = 0;

  virtual void link_opened(const Token& node) = 0;
  /// Called whenever bytes arrive on the link.
  virtual void link_received(const Token& node) = 0;
  /// The link has ended, and its queued frames are lost. If `orderly`, everything that the other
  /// end sent has been read.
  virtual void link_ended(const Token& node, const StatusError& reason, bool orderly) = 0;
  virtual void stranger_dropped(const StatusError& reason) = 0;

 protected:
  ~LinkOwner() = default;
};

}  // namespace huddle::daemon
