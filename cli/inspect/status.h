// `huddle status` and `huddle top`.
#pragma once

#include <span>
#include <string>

#include "cli/inspect/daemons.h"

namespace huddle::cli {

struct StatusSettings {
  bool is_json = false;
  /// Unless `is_json` is set too, only the jobs that are stuck are shown.
  bool is_check = false;
};

/// Returns the exit code.
int status(const std::string& socket, const StatusSettings& settings);

std::string status_as_text(std::span<const DaemonReport> reports);
std::string status_as_json(std::span<const DaemonReport> reports);
/// A row for each job. Its rates are those since the `earlier` reports from the same daemons.
std::string jobs_as_table(std::span<const DaemonReport> reports,
                          std::span<const DaemonReport> earlier);

/// Redraws the table at each interval. It stops after `frames`, or if that is 0 when the user
/// quits.
void top(const std::string& socket, Duration interval, int frames);

}  // namespace huddle::cli
