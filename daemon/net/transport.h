// What the rest of the daemon needs from a transport. TCP, in tcp/, is the only one so far.
//
// A transport is reliable: it delivers each group's frames once and in order, however often its
// connections break. So it may need a payload again after writing it, and a send is complete only
// when the transport says so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "daemon/net/frame.h"
#include "daemon/sharing/fair_queue.h"

namespace huddle::daemon {

/// Lends payloads to a transport. Neither function may call back into the transport.
class SendWaiter {
 public:
  /// The transport is done with one payload, because the other node has acknowledged it or the
  /// transport has copied it. Payloads of kMaxFrameBytes are released in the order of their sends.
  virtual void sent() = 0;
  /// Whether the volatile payloads have kept their contents until now.
  virtual bool are_payloads_intact() const = 0;

 protected:
  ~SendWaiter() = default;
};

struct OutgoingFrame {
  FrameHeader header;
  /// Set for a zero-copy send. Only such a frame can be withdrawn.
  SendWaiter* waiter = nullptr;
  /// The payload of a zero-copy send, which must stay valid until the waiter is notified or the
  /// frame is withdrawn. Without a waiter, the payload is `owned`.
  const std::byte* borrowed = nullptr;
  std::string owned;
  Share share;
  /// The borrowed payload is in a rank's own buffer, which a rank that has given up on a frozen
  /// daemon may refill. The frame is delivered only if it was intact after it was last read.
  bool is_volatile = false;
};

/// The bytes that a link has carried, including frame headers.
struct Traffic {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
};

/// The links to all other nodes.
class Transport {
 public:
  /// Opens the link if this is its first use. The payload may be released before this returns.
  virtual void send(const Token& node, OutgoingFrame frame) = 0;
  /// Stops using the waiter's payloads, without notifying it. Its frames may or may not arrive.
  virtual void withdraw(const Token& node, const SendWaiter& waiter) = 0;

 protected:
  ~Transport() = default;
};

}  // namespace huddle::daemon
