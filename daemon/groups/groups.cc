#include "daemon/groups/groups.h"

#include <malloc.h>

#include <algorithm>

namespace huddle::daemon {
namespace {

/// Long enough to catch the next call of a loop, and the next frame of a call.
constexpr std::chrono::microseconds kStayAwake{200};
constexpr std::chrono::seconds kTrimAfter{1};

}  // namespace

Groups::Groups(const Services& services)
    : services_(services), trim_(services.loop, [this] {
        services_.scratch.trim();
        malloc_trim(0);
      }) {}

Group& Groups::attach(Member& member, const shm::Attach& request, uid_t user) {
  auto found = groups_.find(request.roster.secret);
  if (found == groups_.end()) {
    auto group = std::make_unique<Group>(services_, static_cast<Owner&>(*this), request, user);
    found = groups_.emplace(request.roster.secret, std::move(group)).first;
    services_.metrics.set_groups(groups_.size());
  }
  found->second->attach(member, request.rank, user);
  return *found->second;
}

bool Groups::poll(Time now, bool linger) {
  if (awake_.empty()) return false;
  bool worked = false;
  // By index, because polling a group may wake another.
  for (std::size_t i = 0; i < awake_.size();) {
    Group& group = *awake_[i].group;
    const bool busy = group.poll(now);
    worked |= busy;
    if (busy || awake_[i].idle_since == shm::kNever) awake_[i].idle_since = now;
    const bool is_idle = linger ? now - awake_[i].idle_since > kStayAwake : !busy;
    if (is_idle && group.try_to_sleep(now)) {
      awake_.erase(awake_.begin() + static_cast<std::ptrdiff_t>(i));
    } else {
      ++i;
    }
  }
  if (awake_.empty()) trim_.set(now + kTrimAfter);
  return worked;
}

void Groups::wake_all() {
  for (const auto& [secret, group] : groups_) wake(*group);
}

void Groups::stop() {
  for (const auto& [secret, group] : groups_) group->stop();
}

void Groups::wake(Group& group) {
  const auto known = std::find_if(awake_.begin(), awake_.end(),
                                  [&](const Awake& it) { return it.group == &group; });
  if (known != awake_.end()) {
    known->idle_since = shm::kNever;
    return;
  }
  awake_.push_back({&group, shm::kNever});
  group.on_wake();
  trim_.set(shm::kNever);
}

void Groups::retire(Group& group) {
  services_.loop.defer([this, secret = group.secret()] {
    const auto found = groups_.find(secret);
    if (found == groups_.end()) return;
    std::erase_if(awake_, [&](const Awake& it) { return it.group == found->second.get(); });
    groups_.erase(found);
    services_.metrics.set_groups(groups_.size());
    trim_.set_after(kTrimAfter);
  });
}

}  // namespace huddle::daemon
