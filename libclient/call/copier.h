#pragma once

#include "libclient/call/stream_events.h"

namespace huddle::client {

/// Copies a whole buffer into shared memory, for a call that can neither use it in place nor stage
/// it slice by slice. It keeps the memory of one copy for the next, because fresh pages cost
/// several times what the copy does.
class SharedCopier {
 public:
  Buffer shared_copy(const Operation& operation, const Buffer& own) {
    constexpr std::size_t kMaxKeptBytes = 64 << 20;
    // The memory has a second owner while a pending call uses it, or once it is quarantined.
    const bool is_reusable = kept_.allocation.use_count() == 1 && kept_.bytes >= own.bytes;
    Buffer copy = is_reusable ? kept_ : Buffer::shared(own.bytes);
    if (copy.bytes <= kMaxKeptBytes) kept_ = copy;
    copy.bytes = own.bytes;
    copy_for(operation, own, copy.data, own.data, own.bytes);
    return copy;
  }

 private:
  Buffer kept_;
};

}  // namespace huddle::client
