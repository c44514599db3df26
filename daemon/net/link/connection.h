#pragma once

#include <deque>
#include <memory>

#include "daemon/net/link/completions.h"
#include "daemon/net/link/wire.h"

namespace huddle::daemon {

/// A frame on its way out. Whoever reads its payload holds a reference meanwhile, and its send
/// completes when the last one is dropped.
class OutgoingFrame {
 public:
  /// Borrows the payload.
  OutgoingFrame(Send its_send, Completions& completions)
      : send(std::move(its_send)), completions_(&completions) {}
  /// Owns a copy, and so has no waiter.
  OutgoingFrame(const Send& original, ScratchPool::Lease copy)
      : send{.header = original.header,
             .payload = {copy.bytes(), copy.region()},
             .is_bulk = original.is_bulk},
        copy_(std::move(copy)) {}
  OutgoingFrame(const OutgoingFrame&) = delete;
  ~OutgoingFrame() {
    if (send.waiter) completions_->push(Completions::Sent{std::move(send)});
    // The copy goes back to its pool only if nothing else refers to it.
    send.payload = {};
  }

  /// Whether a volatile frame may be committed. It needs the link's lock.
  bool is_intact() const {
    return send.waiter && !send.waiter->is_cancelled && send.waiter->are_buffers_intact();
  }
  std::size_t wire_bytes() const { return sizeof(WireHeader) + send.header.bytes; }

  Send send;

 private:
  Completions* completions_ = nullptr;
  ScratchPool::Lease copy_;
};

struct NumberedFrame {
  std::uint64_t number = 0;
  std::shared_ptr<const OutgoingFrame> frame;
};

/// Why a connection has ended, if the other end has closed it. A firewall can only reset one.
inline constexpr const char* kClosedByPeer = "the other end closed it";

/// A connection's place in its link.
struct Slot {
  /// A link has one path for each pair of interfaces that it uses.
  std::uint8_t path = 0;
  /// A path's connection 0 is its first, which the event loop serves. The others open when there is
  /// much to carry, and take only bulk frames.
  std::uint8_t ordinal = 0;
  /// Nonzero if the connection goes through libfabric.
  std::uint8_t is_fabric = 0;

  auto operator<=>(const Slot&) const = default;
};

/// One of the connections over which a Link sends its frames. A derived class moves the bytes.
class Connection {
 public:
  explicit Connection(const Slot& slot) : slot_(slot) {}
  Connection(const Connection&) = delete;
  virtual ~Connection() = default;

  const Slot& slot() const { return slot_; }

 protected:
  /// The link has something for the connection to send. Any thread calls this, with the link's lock
  /// held.
  virtual void wake() = 0;

 private:
  friend class Link;
  friend class Dispatcher;

  const Slot slot_;

  // The link's lock guards the rest.
  bool is_attached_ = false;
  /// It has found nothing to send, and waits to be woken.
  bool is_idle_ = false;
  bool is_ping_due_ = false;
  /// The frames that it has been given and that have not been acknowledged, oldest first.
  std::deque<NumberedFrame> frames_;
  /// How many frames it has been given before those.
  std::uint64_t acknowledged_ = 0;
};

}  // namespace huddle::daemon
