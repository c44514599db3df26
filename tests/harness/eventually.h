#pragma once

#include "base/clock.h"

namespace huddle::harness {

/// How long a test waits for something that should happen at once, on a slow and busy machine.
inline constexpr std::chrono::seconds kPatience{60};

template <class Condition>
[[nodiscard]] bool eventually(const Condition& holds, Duration patience = kPatience) {
  const Time deadline = Clock::now() + patience;
  for (Backoff backoff; !holds();) {
    if (!backoff.pause(deadline)) return false;
  }
  return true;
}

}  // namespace huddle::harness
