#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace huddle::daemon {

/// A range of memory that stays mapped for as long as a copy of this object exists. It is the unit
/// of memory registration: a transport whose NIC needs that registers a region at its first use,
/// and keeps the registration until the owner has gone or the generation has changed.
struct Region {
  std::span<std::byte> bytes;
  std::shared_ptr<const void> owner;
  /// It changes whenever the owner may have replaced pages, as huddle_free does. A NIC would go on
  /// using the old ones.
  std::uint64_t generation = 0;
};

/// A part of a region.
struct Payload {
  std::span<std::byte> bytes;
  Region region;
};

}  // namespace huddle::daemon
