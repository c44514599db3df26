// `huddle run`: a job on one machine, with daemons of its own.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace huddle::cli {

struct LaunchSettings {
  static constexpr int kMaxRanks = 4096;

  int ranks = 0;
  int nodes = 1;
  /// Empty turns metrics off.
  std::string metrics_host;
  /// Node k serves metrics on this port plus k. With 0, free ports are chosen.
  int metrics_port = 0;
  /// How long ranks may run on after a failure, or after a signal that asks the job to end.
  std::chrono::duration<double> grace{5};
  std::vector<std::string> program;

  /// Takes "ADDR:PORT" or "off".
  void set_metrics(const std::string& address, const char* source);
};

/// Runs the job, and returns the exit code once all of its processes have ended.
int launch(const LaunchSettings& settings);

/// The file that this process was started from, with links resolved.
std::filesystem::path own_program();

}  // namespace huddle::cli
