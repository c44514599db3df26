#pragma once

#include <huddle/huddle.h>

#include <memory>

#include "libclient/call/operation.h"
#include "libclient/memory/buffer.h"
#include "shm/memory/p2p_lane.h"

namespace huddle::client {

/// The arguments of a send or a receive, as the C API received them.
struct P2pArgs {
  bool is_send;
  void* data;
  std::size_t count;
  huddle_dtype dtype;
  int peer;
  std::int64_t tag;
  int* sender;
  const huddle_call_options* options;
};

/// One send or receive. A rank may have tens of thousands pending, so it is kept small.
struct P2pRequest final : Operation {
  using Route = shm::P2pSubmit::Route;

  /// How far the request has come in the lane.
  struct InLane {
    /// The next request in the queue that this one is in.
    P2pRequest* next = nullptr;
    /// The kind of the send's envelope, or kInWindow once the data has been sent to a window.
    shm::P2pMessage::Kind carrier{};
    /// The slot of the send in its own rank's table.
    std::uint16_t send = 0;
    /// A send learns of its match only if it has to wait for the receiver.
    bool is_matched = false;
    /// It is in its peer's queue of requests that have work to do.
    bool is_ready = false;
    /// A receive must tell its sender to go on.
    bool owes_answer = false;
    /// A contested receive is still among those that the lane tries to match.
    bool is_posted_for_any = false;
    /// The lane gets a contested receive only once the daemon has had a look at it.
    bool awaits_answer = false;
    shm::Window window;
    /// How many bytes the receiver has, as far as this rank knows.
    std::uint64_t drained = 0;
    /// For a receive of kAtAddress, where the data is in the sender's process.
    std::uint64_t address = 0;
    /// When a receive was matched.
    Time matched_at;
  };

  /// How far the daemon has come with the request.
  struct AtDaemon {
    /// The shared memory through which a staged buffer passes. It is an eager buffer that holds all
    /// of the data if `is_eager`, and otherwise a staging window, once the daemon is ready for one.
    std::unique_ptr<Buffer> bounce;
    /// How many fragments the daemon has moved, this rank has copied, and this rank has told the
    /// daemon that it may move.
    std::uint32_t moved = 0;
    std::uint32_t copied = 0;
    std::uint32_t announced = 0;
    bool is_eager = false;
    bool is_done = false;
    bool is_queued_for_copy = false;
  };

  explicit P2pRequest(const P2pArgs& args)
      : is_send(args.is_send),
        peer(args.peer),
        tag(args.tag),
        dtype(args.dtype),
        count(args.count),
        sender(args.sender) {}

  const bool is_send;
  std::int32_t peer;
  const std::int64_t tag;
  const huddle_dtype dtype;
  const std::uint64_t count;
  Buffer buffer;
  /// If not null, a receive stores its sender's rank here.
  int* const sender;

  // The group's mutex guards these.
  std::uint64_t id = 0;
  /// It is not held back for a GPU, and so has a route.
  bool is_admitted = false;
  Route route = Route::kDaemon;
  /// The program has begun to wait for it, and so its timeout is running.
  bool is_awaited = false;
  /// For a request in the lane: the daemon has been told of it, and what it was told is outdated.
  bool is_reported = false;
  bool is_report_due = false;
  /// These two are set only in the lane.
  Time posted_at;
  Time awaited_at = kNever;
  InLane lane;
  AtDaemon daemon;

  /// Whether the daemon may use the buffer.
  bool is_at_daemon() const { return is_admitted && route != Route::kLane; }

  std::string title() const override {
    if (is_send) return concat("send to rank ", peer);
    return peer == shm::kAnySource ? "recv from any rank" : concat("recv from rank ", peer);
  }
};

/// A rank's pending sends and receives, which it owns. Slots are reused, so that finding a request
/// by its id or its slot takes no search.
class P2pTable {
 public:
  std::size_t size() const { return slots_.size() - free_.size(); }
  bool empty() const { return slots_.size() == free_.size(); }

  /// The slot that the next request will get.
  std::uint16_t next_slot() const {
    return free_.empty() ? static_cast<std::uint16_t>(slots_.size()) : free_.back();
  }
  /// An id for a request that has ended without being added.
  std::uint64_t take_id() { return shm::request_id(++last_number_, 0); }
  /// Gives the request its id. Fewer than shm::kMaxP2pRequests must be pending.
  void add(std::shared_ptr<P2pRequest> request) {
    if (free_.empty()) {
      slots_.emplace_back();
      free_.push_back(static_cast<std::uint16_t>(slots_.size() - 1));
    }
    request->id = shm::request_id(++last_number_, free_.back());
    slots_[free_.back()] = std::move(request);
    free_.pop_back();
  }
  std::shared_ptr<P2pRequest> take(const P2pRequest& request) {
    free_.push_back(shm::request_slot(request.id));
    return std::move(slots_[free_.back()]);
  }

  /// These return null if there is no such request.
  P2pRequest* in_slot(std::size_t slot) const {
    return slot < slots_.size() ? slots_[slot].get() : nullptr;
  }
  P2pRequest* find(std::uint64_t id) const {
    P2pRequest* request = in_slot(shm::request_slot(id));
    return request != nullptr && request->id == id ? request : nullptr;
  }

  /// `visit` may take any request out.
  void for_each(const auto& visit) const {
    for (std::size_t slot = 0; slot < slots_.size() && !empty(); ++slot) {
      if (slots_[slot]) visit(*slots_[slot]);
    }
  }

 private:
  std::vector<std::shared_ptr<P2pRequest>> slots_;
  std::vector<std::uint16_t> free_;
  std::uint64_t last_number_ = 0;
};

}  // namespace huddle::client
