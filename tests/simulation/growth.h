#pragma once

#include "tests/simulation/outcome.h"

namespace huddle::simulation {

/// Runs a job on the real libhuddle, whose ranks are killed and replaced while its connections are
/// reset. The survivors shrink and grow, and each replacement joins. It must run in a forked child.
Outcome run_growing_job_here(std::uint64_t seed);

}  // namespace huddle::simulation
