// `huddle status` and `huddle top`.
#pragma once

#include <span>
#include <string>

#include "cli/inspect/daemons.h"

namespace huddle::cli {

/// With an `earlier` look at the same daemons, it gives rates too.
std::string status_as_text(std::span<const DaemonReport> reports,
                           std::span<const DaemonReport> earlier = {});
std::string status_as_json(std::span<const DaemonReport> reports);

/// Shows the status anew at each interval, for so many frames, or with 0 until it is ended.
void top(const std::string& socket, Duration interval, int frames);

}  // namespace huddle::cli
