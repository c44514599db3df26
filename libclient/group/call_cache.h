#pragma once

#include <array>
#include <memory>

#include "libclient/call/arguments.h"
#include "libclient/group/queued_call.h"

namespace huddle::client {

/// A blocking call on plain buffers, as the C API got it.
struct CallArgs {
  Arguments arguments;
  const void* in = nullptr;
  void* out = nullptr;
  std::size_t count = 0;
};

/// Small calls that have ended, kept for when the program asks for the same again. To check and lay
/// out a call takes longer than a small one takes in the lane. The group's mutex guards it.
class CallCache {
 public:
  /// A call for the order, with its buffers checked and in place, or null. It may be taken away.
  std::shared_ptr<QueuedCall>* find(const CallArgs& args);
  /// Takes a call that has succeeded, if it was given whole.
  void insert(const CallArgs& args, std::shared_ptr<QueuedCall> call);

 private:
  struct Key {
    shm::Collective collective{};
    huddle_dtype dtype{};
    huddle_op op{};
    int root = 0;
    std::size_t count = 0;
    std::int64_t timeout_ms = 0;
    std::uint64_t scale_bits = 0;
    huddle_algorithm algorithm{};
    int base = 0;

    bool operator==(const Key&) const = default;
  };
  struct Entry {
    Key key;
    std::shared_ptr<QueuedCall> call;
    /// When its buffers were last found to be the host's.
    std::int64_t checked_at = 0;
  };

  /// Nothing for options that need a closer look.
  static std::optional<Key> key_of(const CallArgs& args);

  std::array<Entry, 8> entries_;
  std::size_t next_victim_ = 0;
};

}  // namespace huddle::client
