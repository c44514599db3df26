#pragma once

#include <string>

namespace huddle::cli {

struct TraceSettings {
  /// A group's name or id, or empty for all groups.
  std::string group;
  /// The same for jobs.
  std::string job;
  /// See write_output.
  std::string output;
};

/// `huddle trace`: writes recent calls in Chrome's JSON trace format. Returns the exit code.
int trace(const std::string& socket, const TraceSettings& settings);

}  // namespace huddle::cli
