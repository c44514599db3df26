#pragma once

#include <array>
#include <memory>

#include "libclient/call/arguments.h"
#include "libclient/group/queued_call.h"
#include "libclient/memory/checked_range.h"

namespace huddle::client {

/// The arguments of a collective with a single count or a v form's counts, as the C API received
/// them.
struct CallArgs {
  Arguments arguments;
  const void* in = nullptr;
  void* out = nullptr;
  std::size_t count = 0;
  bool is_uneven = false;
  /// As for describe_uneven.
  const std::size_t* counts = nullptr;
  const std::size_t* out_counts = nullptr;
};

/// Keeps the last few small calls that the program waited for at once, already checked and
/// scheduled, for when it repeats one. That preparation takes longer than such a call takes in the
/// lane. The group's mutex guards it.
class CallCache {
 public:
  /// All of a call's arguments except its buffers and its lists of counts.
  struct Key {
    shm::Collective collective{};
    huddle_dtype dtype{};
    huddle_op op{};
    int root = 0;
    std::size_t count = 0;
    bool is_uneven = false;
    /// The rest are 0 without options.
    bool has_options = false;
    huddle_algorithm algorithm{};
    int base = 0;
    std::int64_t timeout_ms = 0;
    std::uint64_t scale_bits = 0;

    bool operator==(const Key&) const = default;
  };

  /// Returns nothing for unusual options, which need the full checks.
  static std::optional<Key> key_of(const CallArgs& args);
  /// Returns a cached call that matches `args` and now points to their buffers, or null. It does
  /// not keep those buffers from being freed.
  std::shared_ptr<QueuedCall>* find(const CallArgs& args, int ranks) noexcept;
  /// Moves a call that `find` has returned out of the cache, so that it can be queued.
  static std::shared_ptr<QueuedCall> take(std::shared_ptr<QueuedCall>& cached) noexcept;
  /// Caches a call that has succeeded, provided that it ran in the lane and is small.
  void insert(const Key& key, std::shared_ptr<QueuedCall> call);

 private:
  struct Entry {
    Key key;
    std::shared_ptr<QueuedCall> call;
    CheckedRange in;
    CheckedRange out;
  };

  /// Points the entry's call to the buffers of `args`. Returns false if they need the full checks.
  static bool rebind(Entry& entry, const CallArgs& args);

  std::array<Entry, 8> entries_;
  std::size_t last_hit_ = 0;
  std::size_t next_victim_ = 0;
};

}  // namespace huddle::client
