// The linker sends the program's clock and its random bytes here, so a seed gives one run.
#pragma once

#include <cstdint>
#include <random>

#include "base/clock.h"

namespace huddle::simulation {

using Random = std::mt19937_64;

/// Sets the clock back, and seeds both `random` and the system's random bytes.
void start_simulation(std::uint64_t seed);
void advance_clock(Duration time);
void return_to_real_time();

Random& random();
/// Below `limit`.
inline std::size_t pick(std::size_t limit) { return limit == 0 ? 0 : random()() % limit; }

}  // namespace huddle::simulation
