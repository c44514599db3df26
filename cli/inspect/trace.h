#pragma once

#include <string>

namespace huddle::cli {

struct TraceSettings {
  /// A name or an id. Empty for all.
  std::string group;
  /// "-" for standard output. Empty for that too, unless it is a terminal.
  std::string output;
};

/// `huddle trace`: writes recent calls in Chrome's JSON trace format. Returns the exit code.
int trace(const std::string& socket, const TraceSettings& settings);

}  // namespace huddle::cli
