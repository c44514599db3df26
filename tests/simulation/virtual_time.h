// The simulated clock and the source of all randomness. The linker redirects both clocks and
// getrandom here, so that a seed always gives the same run.
#pragma once

#include <cstdint>
#include <random>

#include "base/clock.h"

namespace huddle::simulation {

using Random = std::mt19937_64;

/// Resets the simulated clock, and seeds both `random` and getrandom.
void start_simulation(std::uint64_t seed);
void advance_clock(Duration time);
void return_to_real_time();
/// Makes the calling thread run `hook` before each of its reads of the clock.
void set_clock_hook(void (*hook)());
/// Reads the simulated clock without running the hook.
Time simulated_now();

Random& random();
/// A random number below `limit`, or 0 if that is 0.
inline std::size_t pick(std::size_t limit) { return limit == 0 ? 0 : random()() % limit; }

}  // namespace huddle::simulation
