#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "daemon/net/link/completions.h"

namespace huddle::daemon {

/// A receive that has been posted. Whoever writes its buffer holds a reference meanwhile, and the
/// receive completes when the last one is dropped.
class PostedReceive {
 public:
  PostedReceive(Receive receive, Completions& completions)
      : state_{std::move(receive)}, completions_(completions) {}
  PostedReceive(const PostedReceive&) = delete;
  ~PostedReceive() { completions_.push(std::move(state_)); }

  const Payload& payload() const { return state_.receive.payload; }
  /// Whether its claimant should let go, because the receive has been cancelled or its frame has
  /// come by another connection.
  bool is_revoked() const { return is_revoked_.load(std::memory_order_relaxed); }

 private:
  friend class PostedReceives;

  Completions::Received state_;
  Completions& completions_;
  bool is_claimed_ = false;
  std::atomic<bool> is_revoked_ = false;
};

/// The receives of all links that wait for their frames. Any thread may use it.
class PostedReceives {
 public:
  explicit PostedReceives(Completions& completions) : completions_(completions) {}

  void post(Receive receive);
  void cancel(const Waiter& waiter);
  bool has(const FrameHeader& header);

  /// Gives a connection the sole right to write a receive's buffer. Null if there is no such
  /// receive, or if another connection has claimed it. The claimant must `finish` or `release` it.
  std::shared_ptr<PostedReceive> claim(const FrameHeader& header);
  /// The payload has arrived. This runs the receive's continuation.
  void finish(PostedReceive& posted);
  void release(PostedReceive& posted);
  /// Completes a receive with a payload that has arrived elsewhere, and takes that payload. Returns
  /// false if there is no such receive.
  bool fill(const FrameHeader& header, ScratchPool::Lease& payload);

 private:
  struct Hash {
    std::size_t operator()(const FrameHeader& header) const {
      return std::hash<std::string_view>()({reinterpret_cast<const char*>(&header), sizeof header});
    }
  };

  Completions& completions_;
  std::mutex mutex_;
  std::unordered_map<FrameHeader, std::shared_ptr<PostedReceive>, Hash> receives_;
};

}  // namespace huddle::daemon
