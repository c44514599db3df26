#include "daemon/status/inspector.h"

#include <unistd.h>

#include <algorithm>

#include "daemon/loop/headroom.h"

namespace huddle::daemon {
namespace {

constexpr std::chrono::seconds kPatienceWithNodes{1};
/// Among all the groups of one answer, which takes the loop some milliseconds to write.
constexpr std::size_t kMostTraceEntries = 1 << 17;

std::vector<Group*> youngest_first(std::vector<Group*> groups) {
  std::ranges::sort(groups, std::greater(), [](Group* it) { return it->logbook()->founded(); });
  return groups;
}

/// The longest that any one trace may be, if together they are to keep to the limit.
std::size_t longest_trace(const std::vector<const Logbook*>& logbooks) {
  for (std::size_t longest = Logbook::kMostEntries;; longest /= 2) {
    std::size_t total = 0;
    for (const Logbook* logbook : logbooks) total += std::min(logbook->entries(), longest);
    if (total <= kMostTraceEntries) return longest;
  }
}

}  // namespace

Inspector::Survey::Survey(EventLoop& loop, shm::DaemonStatus status, OnDone on_done)
    : status_(std::move(status)), end_(loop, [this, on_done = std::move(on_done)] {
        listeners_.clear();
        on_done(std::exchange(status_, {}));
      }) {
  end_.set(Time());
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
  shm::DaemonStatus status = describe_node([](uid_t) { return true; });
  const Time now = Clock::now();
  for (const Group* group : youngest_first(groups_.all())) {
    status.groups.push_back(group->status(now, /*in_full=*/false));
  }
  return status;
}

std::unique_ptr<Inspector::Survey> Inspector::survey(const shm::Inspect& request, uid_t user,
                                                     Survey::OnDone on_done) {
  const auto is_visible = [&](uid_t owner) {
    return user == owner || user == 0 || user == geteuid();
  };
  shm::DaemonStatus status = describe_node(is_visible);
  try {
    status.addresses = cluster_.addresses(request.interfaces);
  } catch (const shm::Error& error) {
    status.address_fault = error.message;
  }

  const Time now = Clock::now();
  std::vector<Group*> groups = youngest_first(groups_.all());
  std::erase_if(groups, [&](Group* it) { return !is_visible(it->logbook()->user()); });
  std::vector<const Logbook*> logbooks;
  for (const Group* group : groups) {
    status.groups.push_back(group->status(now, /*in_full=*/!request.for_trace));
    logbooks.push_back(group->logbook().get());
  }
  for (const auto& [owner, shelf] : groups_.archive().shelves()) {
    for (auto it = shelf.rbegin(); is_visible(owner) && it != shelf.rend(); ++it) {
      status.groups.push_back((*it)->status(now));
      logbooks.push_back(it->get());
    }
  }
  if (request.for_trace) {
    const std::size_t longest = longest_trace(logbooks);
    for (std::size_t i = 0; i < logbooks.size(); ++i) {
      status.groups[i].trace = logbooks[i]->trace(longest);
    }
  }

  auto survey =
      std::make_unique<Survey>(groups_.services().loop, std::move(status), std::move(on_done));
  for (std::size_t i = 0; !request.for_trace && i < groups.size(); ++i) survey->ask(*groups[i], i);
  return survey;
}

}  // namespace huddle::daemon
