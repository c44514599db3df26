#include "daemon/status/inspector.h"

#include <unistd.h>

#include <algorithm>

#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {
namespace {

constexpr std::chrono::seconds kViewTimeout{1};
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
  for (std::size_t longest = GroupStats::kMaxEntries;; longest /= 2) {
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
        listeners_.clear();
        on_done(std::exchange(status_, {}));
      }) {
  start_.set(Time());
}

void Inspector::StatusQuery::begin() {
  const Time began = Clock::now();
  Time& next_allowed = inspector_.next_allowed_[user_];
  if (began < next_allowed) return start_.set(next_allowed);
  std::vector<Group*> groups;
  status_ = inspector_.describe(request_, user_, groups);
  end_.set(Time());
  for (std::size_t i = 0; !request_.for_trace && i < groups.size(); ++i)
    request_views(*groups[i], i);
  next_allowed =
      began + std::min<Duration>(kQueryRestFactor * (Clock::now() - began), kViewTimeout);
}

Inspector::JoinerEntry Inspector::add_joiner(pid_t pid, uid_t user) {
  const auto place = joiners_.insert(joiners_.end(), {pid, user, Clock::now()});
  return {&*place, [this, place](void*) { joiners_.erase(place); }};
}

void Inspector::StatusQuery::request_views(Group& group, std::size_t place) {
  listeners_.push_back(std::make_shared<StatusViews::Listener>([this, place](const auto& view) {
    std::vector<shm::NodeView>& views = status_.groups[place].views;
    if (std::ranges::find(views, view.node, &shm::NodeView::node) != views.end()) return;
    views.push_back(view);
    if (awaited_ == 0) return;
    if (--awaited_ == 0) end_.set(Time());
  }));
  awaited_ += group.request_views(listeners_.back());
  if (awaited_ != 0) end_.set_after(kViewTimeout);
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

shm::DaemonStatus Inspector::describe(const shm::Inspect& request, uid_t user,
                                      std::vector<Group*>& groups) const {
  const auto is_visible = [&](uid_t owner) {
    return user == owner || user == 0 || user == geteuid();
  };
  groups_.catch_up();
  shm::DaemonStatus status = describe_node(is_visible);
  try {
    status.addresses = cluster_.addresses(request.interfaces);
  } catch (const StatusError& error) {
    status.address_fault = error.message;
  }

  const Time now = Clock::now();
  for (const Joiner& it : joiners_) {
    if (is_visible(it.user)) status.joiners.push_back({it.pid, it.user, (now - it.since).count()});
  }
  groups = youngest_first(groups_.all());
  std::erase_if(groups, [&](Group* it) { return !is_visible(it->stats()->user()); });
  std::vector<const GroupStats*> all_stats;
  for (const Group* group : groups) {
    status.groups.push_back(group->status(now, /*in_full=*/!request.for_trace));
    all_stats.push_back(group->stats().get());
  }
  for (const auto& [owner, past_groups] : groups_.history().by_user()) {
    for (auto it = past_groups.rbegin(); is_visible(owner) && it != past_groups.rend(); ++it) {
      status.groups.emplace_back((*it)->status(now)).straggler = (*it)->straggler();
      all_stats.push_back(it->get());
    }
  }
  if (request.for_trace) {
    const std::size_t longest = longest_trace(all_stats);
    for (std::size_t i = 0; i < all_stats.size(); ++i) {
      status.groups[i].trace = all_stats[i]->trace(longest);
      add_pending_p2p_requests(status.groups[i], now);
    }
  }
  return status;
}

}  // namespace huddle::daemon
