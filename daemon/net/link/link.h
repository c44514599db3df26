#pragma once

#include <deque>
#include <mutex>
#include <set>

#include "daemon/net/link/dispatcher.h"
#include "daemon/net/link/posted_receives.h"
#include "daemon/net/link_owner.h"

namespace huddle::daemon {

/// What all of a daemon's links share.
struct LinkServices {
  ScratchPool& scratch;
  Completions& completions;
  PostedReceives& receives;
};

/// Frames to and from one other node, over any number of connections that come and go. Groups share
/// it fairly, frame by frame, whichever connection or thread takes the frame. It is always read, so
/// no group can block another.
///
/// A frame waits in a fair queue until some connection has room. Only then does it get its number.
/// It is kept until it is acknowledged on that connection. If the connection breaks first, the
/// frame goes to another, and the receiver drops a number that it has seen before. So resuming
/// takes no negotiation, and a connection may break at any byte.
class Link {
 public:
  using Lock = std::unique_lock<std::mutex>;

  /// What the link has on one path.
  struct PathReport {
    /// The slot of the path's first connection.
    Slot slot;
    std::uint32_t connections = 0;
    /// How many connections for bulk frames either end wants.
    std::uint32_t width = 0;
    std::uint64_t bytes_sent = 0;
  };

  /// The other end may remember an earlier link to this node. So `first_number` must be above all
  /// numbers that such a link has used.
  Link(const Token& node, const LinkServices& services, std::uint64_t first_number)
      : node_(node), services_(services), floor_(first_number) {}

  // The event loop calls these, and each takes the lock.

  /// See Transport for these two.
  bool send(const Share& share, Send send);
  PathEstimate estimate();
  /// Lets go of the payloads of the sends that have a waiter and pass the test. Their frames may or
  /// may not arrive.
  void release_sends(const std::function<bool(const Send&)>& test);
  /// Asks the other end for an acknowledgement, on every connection.
  void ping();
  void attach(Connection& connection);
  /// The connection's frames go to the others. A thread may still be using it, to no effect.
  void detach(Connection& connection);
  void note_round_trip(const Slot& slot, Duration round_trip);

  LinkState state();
  std::vector<PathReport> paths();
  std::uint64_t next_number();
  bool has_unacknowledged(const RouteToken& route_token);
  /// Whether every frame has been given to a connection.
  bool is_drained();
  /// Whether bulk frames have passed since the last call. Heartbeats ask.
  bool take_has_had_bulk() { return has_had_bulk_.exchange(false, std::memory_order_relaxed); }
  /// Lets the next bytes that arrive be reported.
  void note_news_taken() { has_news_.store(false, std::memory_order_relaxed); }

  // Connections call these, on any thread. Those that take a Lock need it to be held.

  Lock lock() { return Lock(mutex_); }
  const LinkServices& services() const { return services_; }
  static bool is_attached(const Lock& /*lock*/, const Connection& it) { return it.is_attached_; }
  /// The connection's frame with this index, counted from its first. If that is the next index, the
  /// connection is given another frame, or else null and a `wake` when there is one.
  const NumberedFrame* frame_at(const Lock& lock, Connection& connection, std::uint64_t index);
  /// The header for a frame, or a bare header for null. The connection adds its acknowledgement.
  WireHeader header_for(const Lock& lock, const Connection& connection, const NumberedFrame* frame);
  static bool take_ping(const Lock& /*lock*/, Connection& connection) {
    return std::exchange(connection.is_ping_due_, false);
  }
  /// Takes in a header that has arrived on a connection, which has sent `sent` frames in full.
  /// Returns whether the header has a frame that has not arrived before.
  bool on_header(Connection& connection, const WireHeader& header, std::uint64_t sent);
  /// Notes that a frame has arrived whole. Returns false if it has done so before.
  bool accept(const Lock& lock, std::uint64_t number);
  void count_sent(std::size_t bytes) { bytes_sent_.fetch_add(bytes, std::memory_order_relaxed); }
  void count_received(std::size_t bytes);
  /// Has the event loop look at the link's connections.
  void report_connections();

 private:
  struct Fence {
    Share share;
    std::shared_ptr<OutgoingFrame> frame;
  };

  std::shared_ptr<OutgoingFrame> copy_of(const Send& send) const;
  bool has_work_for(const Connection& connection);
  void wake_connections();
  bool assign_next(Connection& connection);
  void number_next();
  void acknowledge(Connection& connection, std::uint64_t frames);
  bool any_unacknowledged(const auto& test) const;
  void release_fences();
  bool is_new(std::uint64_t number) const;

  const Token node_;
  const LinkServices services_;
  std::atomic<std::uint64_t> bytes_sent_ = 0;
  std::atomic<std::uint64_t> bytes_received_ = 0;
  std::atomic<bool> has_news_ = false;
  std::atomic<bool> has_had_bulk_ = false;

  std::mutex mutex_;
  Dispatcher dispatcher_;
  bool has_opened_ = false;
  /// The largest payload that is copied instead of being kept from its waiter until its ack.
  std::size_t largest_copied_ = kMaxFrameBytes;

  FairQueue<std::shared_ptr<OutgoingFrame>> queue_;
  /// Each is a kLast that waits for its group's bulk frames to be acknowledged.
  std::vector<Fence> fences_;
  /// The frames that have a number and no connection, in order.
  std::deque<NumberedFrame> for_lead_;
  std::deque<NumberedFrame> for_any_;
  /// The size of the bulk frames that have no connection.
  std::size_t backlog_ = 0;
  /// The size of all frames that have a number and no acknowledgement.
  std::size_t kept_bytes_ = 0;
  /// The lowest number of those frames, and whether each number from there on is acknowledged.
  std::uint64_t floor_;
  std::deque<bool> are_acknowledged_;

  /// The other end's frames that have arrived: all below the first number, and those in the set.
  std::uint64_t received_below_ = 0;
  std::set<std::uint64_t> received_ahead_;
};

}  // namespace huddle::daemon
