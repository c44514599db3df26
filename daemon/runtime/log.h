// The daemon's log, on standard error. This header hides spdlog, which is slow to compile.
#pragma once

#include <string>
#include <string_view>

#include "base/text.h"

namespace huddle::daemon::log {

enum class Level { kDebug, kInfo, kWarn, kError };

void start(Level threshold);
void write(Level level, std::string_view line);
/// Prints why the daemon cannot start or continue. It may be called before `start`.
void fatal(std::string_view line);

void debug(const auto&... parts) { write(Level::kDebug, concat(parts...)); }
void info(const auto&... parts) { write(Level::kInfo, concat(parts...)); }
void warn(const auto&... parts) { write(Level::kWarn, concat(parts...)); }
void error(const auto&... parts) { write(Level::kError, concat(parts...)); }

}  // namespace huddle::daemon::log
