// All that the rest of the daemon knows of how frames travel. Sends and receives are posted, and
// complete later. Other threads or a NIC may be moving their bytes meanwhile, so cancelling them
// takes time too.
//
// A transport is reliable: it delivers each frame once, however often its connections break. Frames
// that are not bulk arrive in the order of their sends. Bulk frames arrive in any order, but before
// their group's kLast. Only the event loop calls a transport, and gets its completions.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/clock.h"
#include "daemon/net/frame.h"
#include "daemon/sharing/fair_queue.h"
#include "daemon/sharing/scratch.h"

namespace huddle::daemon {

/// Gets the completions of some sends and receives. Each of those shares its ownership for as long
/// as a thread or a NIC may touch the buffer, even after a cancel.
class Waiter {
 public:
  virtual ~Waiter() = default;

  /// The transport is done with the buffer of the send or receive that has this cookie. For a send,
  /// the other node has acknowledged the frame, or the transport has copied it.
  virtual void on_complete(std::uint64_t cookie) = 0;
  /// Whether the ranks' buffers have kept their contents until now. Any thread may ask.
  virtual bool are_buffers_intact() const = 0;

  /// The transport sets this. It calls neither function once `cancel` has returned.
  std::atomic<bool> is_cancelled = false;
};

struct Send {
  FrameHeader header;
  Payload payload;
  /// Without a waiter, the payload is copied at once, and the send cannot be cancelled.
  std::shared_ptr<Waiter> waiter;
  std::uint64_t cookie = 0;
  /// The frame is one of many, so throughput matters more than its own delay.
  bool is_bulk = false;
  /// The payload is in a rank's own buffer, which a rank that has given up on a frozen daemon may
  /// refill. The frame is delivered only if it was intact after it was last read.
  bool is_volatile = false;
};

struct Receive {
  /// It matches the frame that has exactly this header.
  FrameHeader header;
  Payload payload;
  std::shared_ptr<Waiter> waiter;
  std::uint64_t cookie = 0;
  /// If set, it runs before the completion, on the thread that has the payload in its cache. It
  /// must own all that it touches. It is skipped if the waiter's buffers are not intact.
  std::function<void()> then;
};

/// What a transport has measured of the way to a node. Each is 0 until it is known.
struct PathEstimate {
  Duration round_trip{};
  double bytes_per_second = 0;
  /// What its connections hold besides, when they are busy. It is 0 for a single socket.
  std::size_t held_bytes = 0;
  /// Whether one connection has been found to fill each path.
  bool is_one_enough = false;
};

/// Gets the frames for which no receive had been posted.
class FrameSink {
 public:
  virtual void on_frame(const FrameHeader& header, ScratchPool::Lease payload) = 0;

 protected:
  ~FrameSink() = default;
};

class Transport {
 public:
  /// Opens the link if this is its first use. Returns true if the send has completed already, in
  /// which case its waiter is not called.
  virtual bool send(const Token& node, const Share& share, Send send) = 0;
  virtual void receive(Receive receive) = 0;
  /// Gives up on the waiter's sends and receives, and returns at once. Their frames may or may not
  /// arrive. Their buffers are free once the transport has let go of the waiter.
  virtual void cancel(Waiter& waiter) = 0;
  /// The node needs no more frames with this route token, and may never acknowledge those that it
  /// has. So their sends complete without that.
  virtual void release_sends(const Token& node, const RouteToken& route_token) = 0;
  virtual PathEstimate estimate(const Token& node) const = 0;

 protected:
  ~Transport() = default;
};

}  // namespace huddle::daemon
