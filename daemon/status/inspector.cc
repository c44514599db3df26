#include "daemon/status/inspector.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {
namespace {

using Purpose = shm::Inspect::Purpose;

constexpr std::chrono::seconds kLongestRest{1};
/// However often a user asks, the answers take only about 1/20 of the event loop's time.
constexpr int kQueryRestFactor = 20;
/// The limit for all groups of one answer together. So many take the loop some milliseconds to
/// write.
constexpr std::size_t kMaxTraceEntries = 1 << 17;

std::vector<Group*> youngest_first(std::vector<Group*> groups) {
  std::ranges::sort(groups, std::greater(), [](Group* it) { return it->stats()->created(); });
  return groups;
}

/// The longest that any one trace may be, if all together are to stay within kMaxTraceEntries.
std::size_t longest_trace(const std::vector<const GroupStats*>& all_stats) {
  for (std::size_t longest = CallLog::kMaxEntries;; longest /= 2) {
    std::size_t total = 0;
    for (const GroupStats* stats : all_stats) total += std::min(stats->entries(), longest);
    if (total <= kMaxTraceEntries) return longest;
  }
}

void add_pending_p2p_requests(shm::GroupStatus& group, Time now) {
  if (group.views.empty()) return;
  for (const shm::RankStatus& rank : group.views.front().ranks) {
    if (!rank.oldest_p2p_request) continue;
    shm::TraceEntry& entry = group.trace.emplace_back();
    static_cast<shm::CallInfo&>(entry) =
        static_cast<const shm::CallInfo&>(*rank.oldest_p2p_request);
    entry.duration = rank.oldest_p2p_request->age;
    entry.start = now.time_since_epoch().count() - entry.duration;
    entry.status = HUDDLE_PENDING;
    entry.rank = static_cast<std::int32_t>(rank.rank);
  }
}

}  // namespace

Inspector::StatusQuery::StatusQuery(Inspector& inspector, shm::Inspect request, uid_t user,
                                    OnDone on_done)
    : inspector_(inspector),
      request_(std::move(request)),
      user_(user),
      start_(inspector.groups_.services().loop, [this] { begin(); }),
      end_(inspector.groups_.services().loop, [this, on_done = std::move(on_done)] {
        surveys_.clear();
        jobs_.clear();
        on_done(std::exchange(status_, {}));
      }) {
  start_.set(Time());
}

void Inspector::StatusQuery::begin() {
  const Time began = Clock::now();
  Time& next_allowed = inspector_.next_allowed_[user_];
  if (began < next_allowed) return start_.set(next_allowed);
  status_ = inspector_.describe(request_, user_);
  if (request_.purpose != Purpose::kTrace) add_jobs();
  // The surveys do this node's part on timers that are due before this one.
  charge_.emplace(inspector_.groups_.services().loop, [&next_allowed, began] {
    next_allowed =
        began + std::min<Duration>(kQueryRestFactor * (Clock::now() - began), kLongestRest);
  });
  charge_->set(Time());
  next_allowed = Clock::now() + (Clock::now() - began);
  if (awaited_ == 0) end_.set(Time());
}

void Inspector::StatusQuery::add_jobs() {
  const auto purpose = request_.purpose == Purpose::kReport ? SurveyRequest::Purpose::kReport
                                                            : SurveyRequest::Purpose::kStatus;
  std::set<std::pair<uid_t, std::uint64_t>> seen;
  for (const shm::GroupStatus& group : status_.groups) {
    if (!seen.emplace(group.user, group.job.id).second) continue;
    if (group.views.empty()) {
      status_.jobs.push_back(inspector_.describe_past_job(group));
      continue;
    }
    Job& job = *jobs_.emplace_back(inspector_.groups_.jobs().find(group.user, group.job.id));
    ++awaited_;
    surveys_.emplace_back(job.surveys, purpose,
                          [this, place = status_.jobs.size()](shm::JobStatus status, bool) {
                            status_.jobs[place] = std::move(status);
                            if (--awaited_ == 0) end_.set(Time());
                          });
    status_.jobs.emplace_back();
  }
}

shm::JobStatus Inspector::describe_past_job(const shm::GroupStatus& newest_group) const {
  const Time now = Clock::now();
  shm::JobStatus job{newest_group.job, newest_group.user, 0, now.time_since_epoch().count()};
  shm::JobNode& own = job.nodes.emplace_back(
      shm::JobNode{cluster_.info().id, cluster_.info().host, shm::JobNode::Presence::kAnswered});
  for (const auto& past : groups_.history().of(job.user)) {
    if (past->job().id != job.id) continue;
    job.age = std::max(job.age, (now - past->created()).count());
    past->add_recent_waits(own.groups.emplace_back(part_of_past_group(*past, now)), now);
    for (const shm::JobRank& rank : past->processes()) own.ranks.push_back(rank);
  }
  return job;
}

shm::DaemonStatus Inspector::describe_node(const auto& is_visible) const {
  shm::DaemonStatus status = fixed_status;
  const Time now = Clock::now();
  status.uptime = (now - started_).count();
  status.epoch =
      (std::chrono::system_clock::now().time_since_epoch() - now.time_since_epoch()).count();
  status.descriptor_limit = descriptor_limit();
  cluster_.describe(status);
  for (const auto& [user, account] : accounts_.all()) {
    if (is_visible(user) && !account.is_idle()) status.users.push_back(account.status());
  }
  return status;
}

shm::DaemonStatus Inspector::for_metrics() const {
  groups_.catch_up();
  shm::DaemonStatus status = describe_node([](uid_t) { return true; });
  const Time now = Clock::now();
  for (const Group* group : youngest_first(groups_.all())) {
    status.groups.push_back(group->status(now, /*in_full=*/false));
  }
  return status;
}

shm::DaemonStatus Inspector::describe(const shm::Inspect& request, uid_t user) const {
  const auto is_visible = [&](uid_t owner) {
    return user == owner || user == 0 || user == geteuid();
  };
  const bool is_for_trace = request.purpose == Purpose::kTrace;
  groups_.catch_up();
  shm::DaemonStatus status = describe_node(is_visible);
  status.transport = cluster_.transport_status();
  try {
    status.addresses = cluster_.addresses(request.interfaces);
  } catch (const StatusError& error) {
    status.address_fault = error.message;
  }

  const Time now = Clock::now();
  for (const Joiners::Joiner& it : joiners.all()) {
    if (is_visible(it.user)) status.joiners.push_back({it.pid, it.user, (now - it.since).count()});
  }
  std::vector<Group*> groups = youngest_first(groups_.all());
  std::erase_if(groups, [&](Group* it) { return !is_visible(it->stats()->user()); });
  std::vector<const GroupStats*> all_stats;
  for (const Group* group : groups) {
    status.groups.push_back(group->status(now, /*in_full=*/!is_for_trace));
    all_stats.push_back(group->stats().get());
  }
  for (const auto& [owner, past_groups] : groups_.history().by_user()) {
    for (auto it = past_groups.rbegin(); is_visible(owner) && it != past_groups.rend(); ++it) {
      status.groups.push_back((*it)->status(now));
      all_stats.push_back(it->get());
    }
  }
  if (is_for_trace) {
    const std::size_t longest = longest_trace(all_stats);
    for (std::size_t i = 0; i < all_stats.size(); ++i) {
      status.groups[i].trace = all_stats[i]->trace(longest);
      add_pending_p2p_requests(status.groups[i], now);
    }
  }
  return status;
}

}  // namespace huddle::daemon
