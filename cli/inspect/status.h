// `huddle status` and `huddle top`.
#pragma once

#include <span>
#include <string>

#include "cli/inspect/daemons.h"

namespace huddle::cli {

/// With an `earlier` look at the same daemons, it gives rates too.
std::string status_as_text(std::span<const Sighting> sightings,
                           std::span<const Sighting> earlier = {});
std::string status_as_json(std::span<const Sighting> sightings);

/// Shows the status anew at each interval, for so many frames, or with 0 until it is ended.
void top(const std::string& socket, Duration interval, int frames);

}  // namespace huddle::cli
