#include "daemon/jobs/stuck_warning.h"

#include <algorithm>

#include "daemon/runtime/log.h"
#include "diagnosis/explanation.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

/// How often the daemon looks at a wait that is overdue.
constexpr Duration kLookInterval = 500ms;

/// The ages of the waits that this node's ranks are in.
struct LocalWaits {
  LocalWaits(const LocalJob& job, Duration limit, Time now) {
    for (const JobGroup* group : job.groups()) {
      for (const shm::RankStatus& rank : group->own_view(now, /*with_links=*/false).ranks) {
        for (const shm::Wait& wait : rank.waits) {
          if (!wait.since_failure)
            add(Duration(wait.age), rank.waiter != shm::Waiter::kNone, limit);
        }
      }
    }
    for (const auto& [member, join] : job.joins()) add(now - join.since, true, limit);
  }

  void add(Duration age, bool is_attended, Duration limit) {
    if (age < limit) {
      oldest_in_time = std::max(oldest_in_time, age);
    } else if (!is_attended) {
      has_unattended = true;
    } else {
      youngest_overdue = std::min(youngest_overdue.value_or(age), age);
      oldest_overdue = std::max(oldest_overdue, age);
    }
  }

  Duration oldest_in_time{};
  std::optional<Duration> youngest_overdue;
  Duration oldest_overdue{};
  /// A call is overdue, and its rank may begin to wait for it at any moment.
  bool has_unattended = false;
};

/// It differs if another rank is to blame, or if the same one has made a call since.
std::string identity_of(const diagnosis::JobIndex& index, const diagnosis::RootCause& cause) {
  const std::int32_t culprit = cause.culprits.front().rank;
  const diagnosis::JobIndex::Rank* rank = index.find(culprit);
  if (rank == nullptr || !rank->last) return concat(culprit);
  return concat(culprit, " ", rank->last->group_id, " ", rank->last->op, " ", rank->last->number);
}

/// Whether the main culprit has made a call so lately that it may just be slow.
bool is_busy(const diagnosis::JobIndex& index, const diagnosis::RootCause& cause, Duration limit) {
  const diagnosis::JobIndex::Rank* rank = index.find(cause.culprits.front().rank);
  return rank != nullptr && rank->last && Duration(rank->last->age) < limit / 2;
}

}  // namespace

StuckWarning::StuckWarning(LocalJob& job, Surveys& surveys, Recorder& recorder)
    : job_(job),
      surveys_(surveys),
      recorder_(recorder),
      check_(job.services().loop, [this] { check(); }) {}

Duration StuckWarning::limit() const {
  return std::clamp(deadline_after(Time(), job_.info().warn_after_ms) - Time(),
                    Duration(diagnosis::RootCause::kLeastWait), Duration(24h * 365));
}

void StuckWarning::on_waits_changed() {
  end_if_over();
  if (job_.info().warn_after_ms < 0 || job_.groups().empty()) return check_.set(kNever);
  Time oldest = Clock::now();
  for (const auto& [member, join] : job_.joins()) oldest = std::min(oldest, join.since);
  check_.set(std::min(check_.when(), oldest + limit()));
}

void StuckWarning::end_if_over() {
  if (!speaker_ || find_waiting(*speaker_) != nullptr) return;
  speaker_.reset();
  survey_.reset();
  next_survey_ = Time();
  quiet_until_ = Clock::now() + limit() / 2;
  recorder_.on_wait_over();
}

bool StuckWarning::objects_to(const Token& claimant) {
  job_.catch_up();
  end_if_over();
  has_new_wait_ |= speaker_.has_value();
  if (speaker_ || Clock::now() < quiet_until_) return true;
  if (survey_ && job_.services().self < claimant) return true;
  if (survey_) next_survey_ = Time();
  survey_.reset();
  holds_back_until_ = Clock::now() + Surveys::kTimeout + kLookInterval / 2 + surveys_.delay();
  if (surveys_.takes_turns()) {
    last_survey_ = Clock::now();
    next_survey_ = last_survey_ + limit() + surveys_.delay();
  }
  return false;
}

void StuckWarning::check() {
  job_.catch_up();
  end_if_over();
  if (job_.info().warn_after_ms < 0) return;
  const Time now = Clock::now();
  const LocalWaits waits(job_, limit(), now);
  Duration pause = limit() - waits.oldest_in_time;
  if (speaker_ || waits.has_unattended) pause = std::min(pause, kLookInterval);

  if (waits.youngest_overdue) {
    const bool is_new = has_new_wait_ || now - (*waits.youngest_overdue - limit()) > last_survey_;
    const Time own_turn = now - (waits.oldest_overdue - limit()) + surveys_.delay();
    const Time due =
        std::max({is_new ? now : next_survey_, own_turn, holds_back_until_, quiet_until_});
    if (due <= now && !survey_) {
      has_new_wait_ = false;
      last_survey_ = now;
      next_survey_ = speaker_ && now < repeat_at_ ? repeat_at_ : now + waits.oldest_overdue;
      survey_.emplace(surveys_, SurveyRequest::Purpose::kWarning,
                      [this](const shm::JobStatus& status, bool has_objection) {
                        on_surveyed(status, has_objection);
                      });
    }
    pause = std::min(pause, due > now ? due - now : kLookInterval);
  }
  // The nodes' waits begin together, so each node adds a delay of its own.
  const std::chrono::microseconds stagger(job_.services().self.words[1] % 100'000);
  check_.set(now + pause + stagger);
}

void StuckWarning::on_surveyed(const shm::JobStatus& status, bool has_objection) {
  survey_.reset();
  if (has_objection) return;
  const diagnosis::JobIndex index(status);
  const std::optional<diagnosis::RootCause> cause = find_root_cause(index);
  if (!cause || cause->is_idle) return;
  const Duration waited(cause->waited);
  if (waited < limit()) {
    next_survey_ = last_survey_ + limit() - waited;
    return;
  }
  const std::string identity = identity_of(index, *cause);
  const bool is_repeat = speaker_ && identity == printed_cause_;
  if (speaker_ && last_survey_ < repeat_at_ && (is_repeat || is_busy(index, *cause, limit())))
    return;
  const std::optional<LocalWait> speaker = choose_speaker(*cause, is_repeat);
  if (!speaker) return;

  speaker_ = speaker;
  printed_cause_ = identity;
  next_survey_ = repeat_at_ = last_survey_ + waited;
  const std::string text = format_root_cause(job_.info(), index, *cause);
  log::warn(text.substr(0, text.find('\n')));
  const shm::CallInfo& call = speaker->call;
  find_waiting(*speaker)->reply(shm::Warning{{call, cause->waited}, text}, {});
  recorder_.on_stuck();
}

// The rank that prints the cause also says when its own wait has ended. So it must be one that
// waits because of that cause, and the nearer it is to it the better.
std::optional<StuckWarning::LocalWait> StuckWarning::choose_speaker(
    const diagnosis::RootCause& cause, bool is_repeat) const {
  std::vector<LocalWait> candidates;
  if (is_repeat) candidates.push_back(*speaker_);
  for (const auto& victim : cause.victims) candidates.push_back({victim.rank, victim.call});
  for (const auto& culprit : cause.culprits) candidates.push_back({culprit.waiter, culprit.call});
  // A receive may go on idling after the job has moved on, and an old wait may have other causes.
  std::stable_partition(candidates.begin(), candidates.end(), [&](const LocalWait& it) {
    const bool has_spoken = speaker_ && it.rank == speaker_->rank;
    return has_spoken ? is_repeat : it.call.op != shm::Op::kReceive;
  });
  for (const LocalWait& candidate : candidates) {
    if (job_.is_here(candidate.rank) && find_waiting(candidate) != nullptr) return candidate;
  }
  return std::nullopt;
}

Member* StuckWarning::find_waiting(const LocalWait& wanted) const {
  for (const auto& [member, join] : job_.joins()) {
    if (wanted.call.op == shm::Op::kJoin && join.rank == wanted.rank) return member;
  }
  for (const JobGroup* group : job_.groups()) {
    if (group->stats()->id() != wanted.call.group_id) continue;
    const shm::NodeView view = group->own_view(Clock::now(), /*with_links=*/false);
    for (std::size_t local_rank = 0; local_rank < view.ranks.size(); ++local_rank) {
      const shm::RankStatus& rank = view.ranks[local_rank];
      const auto is_wanted = [&](const shm::Wait& it) {
        return !it.since_failure && it.number == wanted.call.number &&
               is_p2p(it.op) == is_p2p(wanted.call.op);
      };
      if (group->roster().global_rank(rank.rank) == wanted.rank &&
          std::ranges::any_of(rank.waits, is_wanted)) {
        return group->member(local_rank);
      }
    }
  }
  return nullptr;
}

}  // namespace huddle::daemon
