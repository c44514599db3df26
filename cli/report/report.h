#pragma once

#include <string>

namespace huddle::cli {

struct ReportSettings {
  /// A job's name or id, or empty for any.
  std::string job;
  /// Running jobs are passed over.
  bool wants_failed = false;
  /// A record's file to draw, in place of looking for a job.
  std::string record;
  /// See write_output.
  std::string output;
};

/// `huddle report`: writes an HTML page about a running job, or else about the last that failed.
/// Returns the exit code.
int report(const std::string& socket, const ReportSettings& settings);

}  // namespace huddle::cli
