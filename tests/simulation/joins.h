#pragma once

#include <cstdint>

#include "tests/simulation/outcome.h"

namespace huddle::simulation {

/// Has two jobs, or two processes with one rank, join through one store under one name, with the
/// library's own rendezvous and the daemons' own groups. One process may be killed meanwhile.
/// `recovered` counts the ranks that joined.
Outcome run_competing_joins(std::uint64_t seed);

}  // namespace huddle::simulation
