// `huddle status` and `huddle top`.
#pragma once

#include <span>
#include <string>

#include "cli/inspect/daemons.h"

namespace huddle::cli {

/// Given `earlier` reports from the same daemons, it also shows rates.
std::string status_as_text(std::span<const DaemonReport> reports,
                           std::span<const DaemonReport> earlier = {});
std::string status_as_json(std::span<const DaemonReport> reports);

/// Redraws the status at each interval. It stops after `frames`, or if that is 0 when the user
/// quits.
void top(const std::string& socket, Duration interval, int frames);

}  // namespace huddle::cli
