#include "daemon/groups/timeout_diagnosis.h"

#include <algorithm>

#include "diagnosis/explanation.h"

namespace huddle::daemon {
namespace {

/// This must be shorter than the grace that a rank gives its daemon after a call's deadline.
constexpr std::chrono::seconds kQueryTimeout{1};

}  // namespace

TimeoutDiagnosis::TimeoutDiagnosis(EventLoop& loop, const Membership& membership,
                                   FailureState& failure, Surveys& surveys, std::string group_id,
                                   std::function<void(Time)> poll_group)
    : membership_(membership),
      failure_(failure),
      surveys_(surveys),
      group_id_(std::move(group_id)),
      poll_group_(std::move(poll_group)),
      call_deadline_(loop, [this] { on_call_deadline(); }),
      query_deadline_(loop, [this] { end_query(); }),
      detour_(loop, [this] { ask_directly(); }),
      relay_batch_(loop, [this] { pass_reports_on(); }) {}

void TimeoutDiagnosis::stop() {
  session_ = nullptr;
  query_.reset();
  survey_.reset();
  call_deadline_.set(kNever);
  query_deadline_.set(kNever);
}

void TimeoutDiagnosis::on_call_deadline() {
  const Time now = Clock::now();
  poll_group_(now);
  if (session_ == nullptr || query_ || survey_) return;
  const bool is_p2p_overdue = session_->p2p().find_overdue(now).has_value();
  const SubmissionReader::Deadline deadline = session_->earliest_deadline();
  if (deadline.when > now && !is_p2p_overdue) {
    return call_deadline_.set(std::min(deadline.when, session_->p2p().earliest_deadline()));
  }

  const Time turn = surveys_.turn(std::min(deadline.when, session_->p2p().earliest_deadline()));
  if (turn > now) return call_deadline_.set(turn);
  overdue_at_ = now;
  survey_.emplace(surveys_, SurveyRequest::Purpose::kRootCause,
                  [this](const shm::JobStatus& status, bool) { on_surveyed(status); });
  if (is_p2p_overdue) return;

  const std::size_t nodes = membership_.roster().nodes.size();
  query_ = Query{deadline, Token::random(), std::vector<bool>(nodes)};
  query_deadline_.set(now + kQueryTimeout);
  if (!membership_.overlay().is_complete()) detour_.set(now + Surveys::kTimeout / 3);
  membership_.send_to_neighbours(TimeoutQuery{deadline.call, query_->id}, membership_.self());
  relays_[query_->id] = {membership_.self(), now};
  // A node where the group no longer runs will not answer, and holds nothing up.
  for (std::size_t node = 0; node < nodes; ++node) {
    query_->has_reported[node] = !membership_.is_active(static_cast<Node>(node));
  }
  on(membership_.self(), make_own_report({deadline.call, query_->id}, now));
}

// Frozen nodes may have cut some healthy ones off from the flood. Each that is reached passes the
// query on, so a sample is enough.
void TimeoutDiagnosis::ask_directly() {
  constexpr std::size_t kMaxAsked = 32;
  if (!query_ || query_->is_over) return;
  std::vector<Node> silent;
  for (std::size_t number = 0; number < query_->has_reported.size(); ++number) {
    const auto node = static_cast<Node>(number);
    if (!query_->has_reported[number] && !membership_.overlay().neighbours().contains(node)) {
      silent.push_back(node);
    }
  }
  const std::size_t asked = std::min(silent.size(), kMaxAsked);
  for (std::size_t i = 0; i < asked; ++i) {
    membership_.send(silent[i * silent.size() / asked],
                     TimeoutQuery{query_->missed.call, query_->id});
  }
}

TimeoutReport TimeoutDiagnosis::make_own_report(const TimeoutQuery& query, Time now) {
  last_own_report_ = session_->report_on(query.call, now);
  last_own_report_.id = query.id;
  last_own_report_.nodes = {membership_.self()};
  return last_own_report_;
}

void TimeoutDiagnosis::on(Node from, const TimeoutQuery& query) {
  const Time now = Clock::now();
  std::erase_if(relays_, [&](const auto& it) { return it.second.since < now - 2 * kQueryTimeout; });
  if (!relays_.try_emplace(query.id, Relay{from, now}).second) return;
  if (!membership_.overlay().is_complete()) membership_.send_to_neighbours(query, from);
  poll_group_(now);
  if (session_ != nullptr) on(membership_.self(), make_own_report(query, now));
}

void TimeoutDiagnosis::on(Node /*from*/, const TimeoutReport& report) {
  if (query_ && query_->id == report.id && !query_->is_over) {
    merge(query_->merged, report);
    for (const Node node : std::exchange(query_->merged.nodes, {})) {
      query_->has_reported[index(node)] = true;
    }
    if (std::ranges::count(query_->has_reported, false) == 0) end_query();
    return;
  }
  const auto relay = relays_.find(report.id);
  if (relay == relays_.end() || relay->second.asker == membership_.self()) return;
  merge(relay->second.merged, report);
  if (membership_.overlay().is_complete()) return pass_reports_on();
  if (relay_batch_.when() == kNever) relay_batch_.set_after(Surveys::kBatchTime);
}

void TimeoutDiagnosis::pass_reports_on() {
  for (auto& [id, relay] : relays_) {
    if (relay.merged.nodes.empty()) continue;
    relay.merged.id = id;
    membership_.send(relay.asker, std::exchange(relay.merged, {}));
  }
}

void TimeoutDiagnosis::merge(TimeoutReport& merged, const TimeoutReport& report) const {
  const shm::Roster& roster = membership_.roster();
  for (const Node node : report.nodes) {
    if (index(node) < roster.nodes.size()) merged.nodes.push_back(node);
  }
  for (const TimeoutReport::AbsentRank& absent : report.absent) {
    if (membership_.exists(absent.rank)) merged.absent.push_back(absent);
  }
  if (!report.stalled.empty()) {
    merged.await_gpus = report.await_gpus && (merged.stalled.empty() || merged.await_gpus);
  }
  for (const Rank rank : report.stalled) {
    if (membership_.exists(rank)) merged.stalled.push_back(rank);
  }
}

void TimeoutDiagnosis::on_surveyed(const shm::JobStatus& status) {
  const diagnosis::JobIndex index(status);
  root_cause_ = {};
  if (const auto cause = find_root_cause_in(index, group_id_)) {
    const diagnosis::Explanation words(index, *cause);
    root_cause_ = {
        cause->is_cycle ? kNobody : cause->culprits.front().rank,
        concat(shm::kRootCause, words.summary, words.culprit.empty() ? "" : ". ", words.culprit)};
  }
  survey_.reset();
  if (!query_ || query_->is_over) conclude();
}

void TimeoutDiagnosis::end_query() {
  query_->is_over = true;
  query_deadline_.set(kNever);
  if (!survey_) conclude();
}

// The call may have completed meanwhile.
void TimeoutDiagnosis::conclude() {
  std::optional<StatusError> cause;
  if (!query_) {
    cause = session_->p2p().find_overdue(overdue_at_);
  } else if (query_->missed.call >= session_->completed() && !session_->collectives_failed()) {
    cause = blame(*query_);
  }
  query_.reset();
  if (!cause) return call_deadline_.set(Clock::now());
  cause->message += root_cause_.text;
  failure_.fail(std::move(*cause));
}

// The first of these that exists is blamed: the ranks of nodes that did not report, ranks that have
// stalled in mid-call, the ranks that are furthest from making the call, and the ranks at the other
// end of a silent link.
StatusError TimeoutDiagnosis::blame(const Query& query) const {
  const shm::Roster& roster = membership_.roster();
  const TimeoutReport& merged = query.merged;
  std::vector<Rank> silent;
  for (std::size_t rank = 0; rank < roster.ranks.size(); ++rank) {
    if (!query.has_reported[index(roster.ranks[rank].node)]) {
      silent.push_back(static_cast<Rank>(rank));
    }
  }
  // A rank that is less far behind may only be waiting for the one that is furthest behind.
  std::uint64_t fewest = query.missed.call;
  for (const auto& absent : merged.absent) fewest = std::min(fewest, absent.posted);
  std::vector<Rank> furthest_behind;
  for (const auto& absent : merged.absent) {
    if (absent.posted == fewest) furthest_behind.push_back(absent.rank);
  }

  const auto naming = [&](std::vector<Rank> ranks, const char* one, const char* several) {
    std::ranges::sort(ranks, {}, [&](Rank it) {
      return std::pair(roster.global_rank(it) != root_cause_.rank, it);
    });
    return timeout_error(query.missed.timeout_ms,
                         roster.describe(ranks) + (ranks.size() == 1 ? one : several),
                         static_cast<std::int32_t>(ranks.front()));
  };
  if (!silent.empty()) {
    return naming(silent, " has a daemon that does not answer", " have no daemon that answers");
  }
  if (!merged.stalled.empty() && merged.await_gpus) {
    return naming(merged.stalled, " was still waiting for its GPU",
                  " were still waiting for their GPUs");
  }
  if (!merged.stalled.empty()) {
    return naming(merged.stalled, " has stopped in mid-call", " have stopped in mid-call");
  }
  if (!furthest_behind.empty()) {
    return naming(furthest_behind, " has not called it", " have not called it");
  }
  for (const Node node : membership_.contacts()) {
    if (membership_.network().link_to(node).silence == 0) continue;
    return naming(roster.ranks_on(node), " has a link that is silent",
                  " have a link that is silent");
  }
  return timeout_error(query.missed.timeout_ms,
                       "every rank has called it, but its data has not all arrived", kNobody);
}

bool TimeoutDiagnosis::is_suspect(Rank rank) const {
  const StatusError* cause = failure_.group_error();
  if (cause == nullptr || cause->status != HUDDLE_ERROR_TIMEOUT) return false;
  return Rank{cause->culprit} == rank || std::ranges::count(last_own_report_.stalled, rank) != 0 ||
         std::ranges::count(last_own_report_.absent, rank, &TimeoutReport::AbsentRank::rank) != 0;
}

}  // namespace huddle::daemon
