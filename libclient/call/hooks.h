#pragma once

#include <huddle/huddle.h>

#include <atomic>
#include <cstddef>
#include <optional>
#include <vector>

#include "base/error.h"

namespace huddle::client {

struct CollectiveCall;

/// What a call from huddle_enqueue has besides an ordinary call's state: the program's two hooks,
/// and the memory that they use. The call is empty until the start hook has described it.
class Hooks {
 public:
  enum class Stage { kQueued, kStarted, kFinishing };

  /// A start hook that is running. A collective that is passed `&request` fills in `call`.
  struct Slot {
    CollectiveCall& call;
    int rank;
    int size;
    bool is_filled = false;
    huddle_request* request = nullptr;
  };

  /// Throws if `given` is invalid.
  explicit Hooks(const huddle_hooks& given);

  /// The slot of the start hook that this thread is running, if `request` points into it.
  static Slot* find_slot(huddle_request** request);

  bool has_ranges() const { return !ranges_.empty(); }
  /// Whether `other`, through its buffers or its hooks, uses memory in one of the ranges, and one
  /// of the two writes it.
  bool conflicts_with(const CollectiveCall& other) const;

  /// Has the start hook describe `call`. If it does not, the call is rejected.
  void start(CollectiveCall& call, int rank, int size) const;
  void finish(const std::optional<StatusError>& error) const;
  /// Keeps both hooks from running, once huddle_enqueue is about to return an error.
  void cancel() { hooks_ = {}; }

  /// Changed with the group's mutex held. It is atomic because a call's title is read without that.
  std::atomic<Stage> stage = Stage::kQueued;

 private:
  struct Range {
    const std::byte* begin;
    std::size_t bytes;
    bool is_written;
    /// The highest end among this range and those before it, and among the written ones of them.
    const std::byte* used_end = nullptr;
    const std::byte* written_end = nullptr;
  };

  bool conflicts_with(const std::byte* begin, std::size_t bytes, bool is_written) const;

  huddle_hooks hooks_;
  /// Sorted by `begin`. None is empty.
  std::vector<Range> ranges_;
};

}  // namespace huddle::client
