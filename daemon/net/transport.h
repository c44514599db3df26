// What the rest of the daemon needs from a transport. TCP, in tcp/, is the only one so far.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "daemon/net/frame.h"
#include "daemon/sharing/fair_queue.h"

namespace huddle::daemon {

/// Is notified when a link has written a frame. `sent` must not call back into the link.
class SendWaiter {
 public:
  virtual void sent() = 0;

 protected:
  ~SendWaiter() = default;
};

struct OutgoingFrame {
  FrameHeader header;
  /// A frame can be withdrawn only if it has a waiter.
  SendWaiter* waiter = nullptr;
  /// The payload of a zero-copy send, which must stay valid until the waiter is notified or the
  /// frame is withdrawn. If this is null, the payload is `owned`.
  const std::byte* borrowed = nullptr;
  std::string owned;
  Share share;
};

/// The bytes that a link has carried, including frame headers.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// The links to all other nodes.
class Transport {
 public:
  /// Opens the link if this is its first use.
  virtual void send(const Token& node, OutgoingFrame frame) = 0;
  virtual void withdraw(const Token& node, const SendWaiter& waiter) = 0;

 protected:
  ~Transport() = default;
};

}  // namespace huddle::daemon
