#pragma once

#include "cli/bench/settings.h"

namespace huddle::cli {

/// `huddle bench` as one rank of a launched job. Rank 0 prints. Returns the exit code.
int sweep(const BenchSettings& settings);

}  // namespace huddle::cli
