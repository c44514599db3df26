#include "daemon/runtime/log.h"

#include <poll.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include <array>

#include "base/unix_channel.h"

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

bool is_journal() {
  static const bool kIsJournal = [] {
    const char* stream = std::getenv("JOURNAL_STREAM");
    struct stat own {};
    return stream != nullptr && fstat(STDERR_FILENO, &own) == 0 &&
           stream == concat(own.st_dev, ":", own.st_ino);
  }();
  return kIsJournal;
}

/// The systemd journal adds its own timestamps, and reads a line's level from its prefix.
void emit(Level level, std::string_view text) {
  constexpr std::array kPriorities{SD_DEBUG, SD_INFO, SD_WARNING, SD_ERR};
  const std::string line =
      concat(is_journal() ? kPriorities.at(static_cast<std::size_t>(level)) : "", plain(text));
  logger().log(translate(level), spdlog::string_view_t(line.data(), line.size()));
}

}  // namespace

void start(Level threshold) {
  logger().set_pattern(is_journal() ? "%v" : "%Y-%m-%dT%H:%M:%S.%e huddled %l: %v");
  logger().set_level(translate(threshold));
}

void write(Level level, std::string_view line) {
  if (!logger().should_log(translate(level))) return;
  // The loop must never block on the log's reader, so lines are dropped while stderr is full.
  static std::uint64_t dropped = 0;
  if (!await(STDERR_FILENO, POLLOUT, Time())) {
    ++dropped;
    return;
  }
  if (dropped != 0) {
    emit(Level::kWarn, concat(std::exchange(dropped, 0),
                              " lines were dropped, because the log was not being read"));
  }
  emit(level, line.substr(0, 2000));
}

void fatal(std::string_view line) {
  std::fprintf(stderr, "%s%s\n", is_journal() ? SD_ERR : "huddled: ", plain(line).c_str());
}

}  // namespace huddle::daemon::log
