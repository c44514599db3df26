#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>
#include <variant>
#include <vector>

#include "daemon/net/transport.h"

namespace huddle::daemon {

/// The completion queue, through which links tell the event loop what has happened on any thread.
/// Buffers come back through it too, even cancelled ones, so that only the loop lets go of memory.
class Completions {
 public:
  struct Sent {
    Send send;
  };
  struct Received {
    Receive receive;
    /// False if the receive was dropped.
    bool has_arrived = false;
    /// Set if the payload has arrived here instead, and has yet to be copied.
    ScratchPool::Lease elsewhere;
  };
  /// A frame that found no receive, or one that another connection was filling.
  struct Unmatched {
    FrameHeader header;
    ScratchPool::Lease payload;
  };
  struct LinkNews {
    Token node;
    /// One of its connections has opened or failed, or it wants more. If not, bytes have arrived.
    bool concerns_connections = false;
  };
  using Entry = std::variant<Sent, Received, Unmatched, LinkNews>;

  /// `wake_loop` is called when another thread than this one has queued an entry.
  explicit Completions(std::function<void()> wake_loop) : wake_loop_(std::move(wake_loop)) {}

  void push(Entry entry) {
    std::unique_lock lock(mutex_);
    if (!std::holds_alternative<LinkNews>(entry)) is_engine_behind_.store(true, kRelaxed);
    entries_.push_back(std::move(entry));
    if (has_entries_.load(kRelaxed)) return;
    has_entries_.store(true, kRelaxed);
    lock.unlock();
    if (std::this_thread::get_id() != loop_thread_) wake_loop_();
  }
  bool empty() const { return !has_entries_.load(kRelaxed); }
  /// Moves all entries to `batch`, which must be empty.
  void take(std::vector<Entry>& batch) {
    const std::lock_guard lock(mutex_);
    batch.swap(entries_);
    has_entries_.store(false, kRelaxed);
  }

  /// Whether the engines have yet to act on some completion, and so may be about to post receives.
  bool is_engine_behind() const { return is_engine_behind_.load(kRelaxed); }
  void note_engines_ran() {
    if (empty()) is_engine_behind_.store(false, kRelaxed);
  }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  const std::function<void()> wake_loop_;
  const std::thread::id loop_thread_ = std::this_thread::get_id();
  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::atomic<bool> has_entries_ = false;
  std::atomic<bool> is_engine_behind_ = false;
};

}  // namespace huddle::daemon
