#include "daemon/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>

#include "shm/channel.h"

namespace huddle::daemon::log {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance("huddled", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  return instance;
}

spdlog::level::level_enum translate(Level level) {
  constexpr std::array kLevels{spdlog::level::debug, spdlog::level::info, spdlog::level::warn,
                               spdlog::level::err};
  return kLevels.at(static_cast<std::size_t>(level));
}

}  // namespace

void start(Level threshold) {
  logger().set_pattern("%Y-%m-%dT%H:%M:%S.%e huddled %l: %v");
  logger().set_level(translate(threshold));
}

void write(Level level, std::string_view line) {
  if (!logger().should_log(translate(level))) return;
  // The loop must not wait for whoever reads the log, or does not.
  static std::uint64_t dropped = 0;
  if (!shm::await(STDERR_FILENO, POLLOUT, shm::Time())) {
    ++dropped;
    return;
  }
  if (dropped != 0)
    logger().warn("{} lines were dropped, because the log was not being read",
                  std::exchange(dropped, 0));
  line = line.substr(0, 2000);
  logger().log(translate(level), spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace huddle::daemon::log
