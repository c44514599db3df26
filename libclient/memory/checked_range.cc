#include "libclient/memory/checked_range.h"

#include "base/no_cancellation.h"
#include "libclient/memory/device_memory.h"

namespace huddle::client {

bool CheckedRange::check(const void* data, std::size_t bytes, std::uint64_t epoch) noexcept {
  const NoCancellation no_cancellation;
  try {
    if (data == nullptr ||
        (!find_allocation(data, bytes, "") && find_device_memory(data, bytes, ""))) {
      return false;
    }
  } catch (const std::exception&) {
    // The call will now be checked in full, which finds the same error and reports it properly.
    return false;
  }
  data_ = data;
  bytes_ = bytes;
  epoch_ = epoch;
  return true;
}

}  // namespace huddle::client
