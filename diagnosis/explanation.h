// Puts a root cause into words. The same words go to standard error, to `huddle status`, into a
// timeout's error and into the report.
#pragma once

#include <string>
#include <vector>

#include "diagnosis/root_cause.h"

namespace huddle::diagnosis {

struct Explanation {
  Explanation(const JobIndex& index, const RootCause& cause);

  /// `rank 3 (pid 77 on node-b) has not called allreduce #12 in group "mesh_tp"`.
  std::string summary;
  /// What is known of the main culprit, as in "rank 3 is asleep, and its last call was …". It is
  /// empty if nothing is.
  std::string culprit;
  /// A few lines: that one, the other culprits, and then the victims.
  std::vector<std::string> details;
};

/// What a rank's process is doing: "asleep", "computing", "in disk wait", "stopped", "gone" or
/// "unknown".
std::string_view state_of(const shm::JobRank& process);

/// The job's first line, and the details indented below it, with no final newline.
std::string format_root_cause(const shm::JobInfo& job, const JobIndex& index,
                              const RootCause& cause);

}  // namespace huddle::diagnosis
