#include "daemon/status/inspector.h"

#include <unistd.h>

#include <algorithm>

#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {
namespace {

constexpr std::chrono::seconds kPatienceWithNodes{1};
/// However often a user asks, that gets only about one part in so many of the loop's time.
constexpr int kRest = 20;
/// Among all the groups of one answer, which takes the loop some milliseconds to write.
constexpr std::size_t kMostTraceEntries = 1 << 17;

std::vector<Group*> youngest_first(std::vector<Group*> groups) {
  std::ranges::sort(groups, std::greater(), [](Group* it) { return it->stats()->founded(); });
  return groups;
}

/// The longest that any one trace may be, if together they are to keep to the limit.
std::size_t longest_trace(const std::vector<const GroupStats*>& logbooks) {
  for (std::size_t longest = GroupStats::kMostEntries;; longest /= 2) {
    std::size_t total = 0;
    for (const GroupStats* stats : logbooks) total += std::min(stats->entries(), longest);
    if (total <= kMostTraceEntries) return longest;
  }
}

void add_pending_parcels(shm::GroupStatus& group, Time now) {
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

Inspector::Survey::Survey(Inspector& inspector, shm::Inspect request, uid_t user, OnDone on_done)
    : inspector_(inspector),
      request_(std::move(request)),
      user_(user),
      turn_(inspector.groups_.services().loop, [this] { begin(); }),
      end_(inspector.groups_.services().loop, [this, on_done = std::move(on_done)] {
        listeners_.clear();
        on_done(std::exchange(status_, {}));
      }) {
  turn_.set(Time());
}

void Inspector::Survey::begin() {
  const Time began = Clock::now();
  Time& rested = inspector_.rested_[user_];
  if (began < rested) return turn_.set(rested);
  std::vector<Group*> groups;
  status_ = inspector_.describe(request_, user_, groups);
  end_.set(Time());
  for (std::size_t i = 0; !request_.for_trace && i < groups.size(); ++i) ask(*groups[i], i);
  rested = began + std::min<Duration>(kRest * (Clock::now() - began), kPatienceWithNodes);
}

Inspector::Listing Inspector::admit(pid_t pid, uid_t user) {
  const auto place = joiners_.insert(joiners_.end(), {pid, user, Clock::now()});
  return {&*place, [this, place](void*) { joiners_.erase(place); }};
}

void Inspector::Survey::ask(Group& group, std::size_t place) {
  listeners_.push_back(std::make_shared<Group::ViewListener>([this, place](const auto& view) {
    std::vector<shm::NodeView>& views = status_.groups[place].views;
    if (std::ranges::find(views, view.node, &shm::NodeView::node) != views.end()) return;
    views.push_back(view);
    if (awaited_ != 0 && --awaited_ == 0) end_.set(Time());
  }));
  awaited_ += group.probe(listeners_.back());
  if (awaited_ != 0) end_.set_after(kPatienceWithNodes);
}

shm::DaemonStatus Inspector::describe_node(const auto& is_visible) const {
  shm::DaemonStatus status = facts;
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
  std::vector<const GroupStats*> logbooks;
  for (const Group* group : groups) {
    status.groups.push_back(group->status(now, /*in_full=*/!request.for_trace));
    logbooks.push_back(group->stats().get());
  }
  for (const auto& [owner, shelf] : groups_.archive().shelves()) {
    for (auto it = shelf.rbegin(); is_visible(owner) && it != shelf.rend(); ++it) {
      status.groups.emplace_back((*it)->status(now)).straggler = (*it)->straggler();
      logbooks.push_back(it->get());
    }
  }
  if (request.for_trace) {
    const std::size_t longest = longest_trace(logbooks);
    for (std::size_t i = 0; i < logbooks.size(); ++i) {
      status.groups[i].trace = logbooks[i]->trace(longest);
      add_pending_parcels(status.groups[i], now);
    }
  }
  return status;
}

}  // namespace huddle::daemon
