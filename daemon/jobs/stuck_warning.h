#pragma once

#include <optional>

#include "daemon/jobs/recorder.h"
#include "diagnosis/root_cause.h"

namespace huddle::daemon {

/// Has one rank of a job print the root cause, once the job has waited HUDDLE_WARN_AFTER, and again
/// whenever that wait has doubled.
///
/// A node whose own ranks have waited that long surveys the job, and so claims the right to speak.
/// The node that is speaking already objects, and so does one with a lower id that is claiming too.
/// Any other holds back for as long as a survey can take. So one node speaks, unless the network is
/// split, and the job's nodes do not all survey it at once.
class StuckWarning {
 public:
  StuckWarning(LocalJob& job, Surveys& surveys, Recorder& recorder);

  /// Call this when the job has gained or lost a group or a join.
  void on_waits_changed();
  bool objects_to(const Token& claimant);

 private:
  /// A call of one of this node's ranks.
  struct LocalWait {
    std::int32_t rank = kNobody;
    diagnosis::GroupCall call;
  };

  void check();
  void end_if_over();
  void on_surveyed(const shm::JobStatus& status, bool has_objection);
  std::optional<LocalWait> choose_speaker(const diagnosis::RootCause& cause, bool is_repeat) const;
  /// Null unless the rank is here, and still waits in that call.
  Member* find_waiting(const LocalWait& wanted) const;
  Duration limit() const;

  LocalJob& job_;
  Surveys& surveys_;
  Recorder& recorder_;
  /// The wait of the rank that has printed the cause, for as long as that lasts.
  std::optional<LocalWait> speaker_;
  /// The main culprit of that cause, and its last call. A wait that has become overdue since is
  /// printed at once if it has another cause.
  std::string printed_cause_;
  bool has_new_wait_ = false;
  Time repeat_at_;
  std::optional<Survey> survey_;
  /// The waits that were overdue at the last survey cause no other before `next_survey_`.
  Time last_survey_;
  Time next_survey_;
  Time holds_back_until_;
  /// No node speaks just after the job has moved on. The victims that were freed first have yet to
  /// free those that wait for them, and would be taken for the cause of those old waits.
  Time quiet_until_;
  Timer check_;
};

}  // namespace huddle::daemon
