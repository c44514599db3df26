#include "cli/inspect/status.h"

#include "cli/errors.h"
#include "cli/inspect/job_diagnosis.h"
#include "diagnosis/explanation.h"

namespace huddle::cli {

int status(const std::string& socket, const StatusSettings& settings) {
  const std::vector<DaemonReport> reports = query_daemons(socket);
  if (settings.is_json) print(status_as_json(reports));
  if (!settings.is_check) {
    if (!settings.is_json) print(status_as_text(reports));
    return print_daemon_errors(reports);
  }

  std::string causes;
  for (const auto& each : list_jobs(reports)) {
    if (each->is_stuck) causes += format_root_cause(each->job, each->index, *each->cause) + '\n';
  }
  // A node without a daemon runs no job. But a daemon that does not answer holds its jobs up.
  const int code = reports.empty() ? 0 : print_daemon_errors(reports);
  if (!settings.is_json) print(causes.empty() && code == 0 ? "no job is stuck\n" : causes);
  return causes.empty() ? code : 1;
}

}  // namespace huddle::cli
