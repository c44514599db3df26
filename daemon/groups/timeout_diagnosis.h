#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "daemon/groups/failure_state.h"
#include "daemon/groups/membership.h"
#include "daemon/jobs/survey.h"

namespace huddle::daemon {

/// Notices that a call has timed out, and decides which rank to blame.
///
/// A node sees only its own ranks. So when a collective misses its deadline, it asks every node
/// which ranks hold that call up, and waits a second for the reports. The query spreads over the
/// Overlay, which takes it round frozen nodes, and the reports are merged on their way back.
/// `blame` then picks the culprit, and the group fails.
///
/// `Session::report_on` makes one node's report. An overdue send or receive needs no query, and
/// `P2pEngine::find_overdue` words its error. `JoinProtocol` blames the timeout of a join.
///
/// The rank that is blamed may itself be waiting, in another group. So the node also surveys the
/// job, and the error ends with the root cause.
class TimeoutDiagnosis {
 public:
  /// `poll_group` lets the group catch up with its ranks, so that a call is not judged on old news.
  TimeoutDiagnosis(EventLoop& loop, const Membership& membership, FailureState& failure,
                   Surveys& surveys, std::string group_id,
                   std::function<void(Time now)> poll_group);

  /// The group has started. The session must last until `stop`.
  void start(Session& session) { session_ = &session; }
  void stop();

  /// Watches the deadline of a new call. Nothing is cancelled when the call completes: the timer
  /// looks for the next deadline when it fires.
  void watch(Time deadline) {
    if (deadline < call_deadline_.when()) call_deadline_.set(deadline);
  }
  void on(Node from, const TimeoutQuery& query);
  void on(Node from, const TimeoutReport& report);

  /// Whether the group has failed with a timeout, and this rank of this node was holding it up.
  bool is_suspect(Rank rank) const;

 private:
  /// A query that is under way.
  struct Query {
    SubmissionReader::Deadline missed;
    Token id;
    /// By node.
    std::vector<bool> has_reported;
    TimeoutReport merged;
    /// All nodes have reported, or their time is up.
    bool is_over = false;
  };
  /// Another node's query, and the reports that have yet to go to the node that brought it.
  struct Relay {
    Node asker;
    Time since;
    TimeoutReport merged;
  };

  struct RootCause {
    /// The global rank.
    std::int32_t rank = kNobody;
    /// What to add to the error.
    std::string text;
  };

  void on_call_deadline();
  void ask_directly();
  TimeoutReport make_own_report(const TimeoutQuery& query, Time now);
  void merge(TimeoutReport& merged, const TimeoutReport& report) const;
  void pass_reports_on();
  void on_surveyed(const shm::JobStatus& status);
  void end_query();
  void conclude();
  StatusError blame(const Query& query) const;

  const Membership& membership_;
  FailureState& failure_;
  Surveys& surveys_;
  const std::string group_id_;
  const std::function<void(Time)> poll_group_;
  /// Null unless the group is running.
  Session* session_ = nullptr;
  std::optional<Query> query_;
  /// By the id of the query.
  std::map<Token, Relay> relays_;
  std::optional<Survey> survey_;
  /// When the call that is being diagnosed was found overdue.
  Time overdue_at_;
  RootCause root_cause_;
  TimeoutReport last_own_report_;
  Timer call_deadline_;
  Timer query_deadline_;
  Timer detour_;
  Timer relay_batch_;
};

}  // namespace huddle::daemon
