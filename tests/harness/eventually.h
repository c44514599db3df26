// Tests wait for a condition, never for a fixed time.
#pragma once

#include "base/clock.h"

namespace huddle::harness {

/// How long a test waits for something that should happen at once, on a slow and busy machine.
inline constexpr std::chrono::seconds kWaitTimeout{60};

/// Polls `holds` until it is true. Returns false if the timeout passes first.
template <class Condition>
[[nodiscard]] bool eventually(const Condition& holds, Duration timeout = kWaitTimeout) {
  const Time deadline = Clock::now() + timeout;
  for (Backoff backoff; !holds();) {
    if (!backoff.pause(deadline)) return false;
  }
  return true;
}

}  // namespace huddle::harness
