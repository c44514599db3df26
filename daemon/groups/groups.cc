#include "daemon/groups/groups.h"

#include <malloc.h>

#include <algorithm>

#include "daemon/keys/group_secret.h"
#include "daemon/keys/route_token.h"

namespace huddle::daemon {
namespace {

/// How long an idle group is still polled. It is long enough to catch the next call of a loop, or
/// the next frame of a call.
constexpr std::chrono::microseconds kStayAwake{200};
constexpr std::chrono::seconds kTrimAfter{1};

}  // namespace

Groups::Groups(const Services& services, RecordWriter* records)
    : services_(services),
      jobs_(services.identity.id(), services.loop, services.network, history_, records),
      trim_(services.loop,
            [this] {
              services_.scratch.trim();
              malloc_trim(0);
            }),
      heartbeat_timer_(services.loop, [this] {
        catch_up();
        heartbeat();
      }) {}

void Groups::attach(Member& member, shm::Attach request, Account& account,
                    const shm::Attached& answer) {
  shm::Roster& roster = request.roster;
  if (request.encrypted_secret) {
    roster.secret = decrypt_secret(services_.identity, roster, *request.encrypted_secret);
  }
  const RosterRequests::Key key{account.user(), request.round.value_or(roster.round)};
  const Token id = group_id(roster);
  Group* group = request.round ? find(key) : find(id);
  if (group == nullptr && request.round) {
    throw StatusError(HUDDLE_ERROR_RANK_LOST, "the join has failed before this rank could attach");
  }
  if (group == nullptr) group = &create(std::move(roster), id, account, request.timeout_ms);
  group->attach(member, request, account.user(), answer);
  roster_requests_.answer_all(key, [&](Member& waiting) { group->send_roster(waiting); });
}

bool Groups::send_roster(Member& member, const RosterRequests::Key& key) {
  Group* group = find(key);
  if (group != nullptr) group->send_roster(member);
  return group != nullptr;
}

Group* Groups::find(const RosterRequests::Key& key) {
  const auto found = std::ranges::find_if(
      groups_, [&](const auto& it) { return it.second->is_of(key.first, key.second); });
  return found != groups_.end() ? found->second.get() : nullptr;
}

void Groups::shrink(Member& member, const shm::Shrink& request, const Account& account) {
  Group* group = find(request.group);
  if (group == nullptr) throw StatusError(HUDDLE_ERROR_ARGUMENT, "the daemon has no such group");
  group->shrink(member, request, account.user());
}

Group* Groups::find(const Token& id) {
  const auto known = groups_.find(id);
  return known != groups_.end() ? known->second.get() : nullptr;
}

Group& Groups::create(shm::Roster roster, const Token& id, Account& account,
                      std::int64_t join_timeout_ms) {
  if (is_draining_) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "the daemon is stopping");
  if (groups_.contains(id)) throw StatusError(HUDDLE_ERROR_ARGUMENT, "the group exists already");
  auto group = std::make_unique<Group>(services_, static_cast<Owner&>(*this), jobs_,
                                       std::move(roster), id, account, join_timeout_ms);
  Group& made = *groups_.emplace(id, std::move(group)).first->second;
  services_.metrics.set_groups(groups_.size());
  if (heartbeat_timer_.when() == kNever) heartbeat();
  return made;
}

void Groups::catch_up() {
  const Time now = Clock::now();
  for (Group* group : all()) group->catch_up(now);
}

void Groups::heartbeat() {
  for (const auto& [id, group] : groups_) group->heartbeat();
  if (groups_.empty()) return;
  heartbeat_timer_.set_after(Timeouts::until_next_beat(services_.timeouts.heartbeat_interval()));
}

bool Groups::poll(Time now, bool linger) {
  if (awake_.empty()) return false;
  bool worked = false;
  // The loop uses an index, because polling one group may wake another.
  for (std::size_t i = 0; i < awake_.size();) {
    // A rank may end a call in one group and make the next in another within this turn. Their times
    // are all that tells which was its last.
    if (i != 0) now = Clock::now();
    Group& group = *awake_[i].group;
    const bool busy = group.poll(now);
    worked |= busy;
    Time& idle_since = awake_[i].idle_since;
    // A group with a lane may have been woken only to record its calls, and its ranks need the CPU.
    // So it does not linger unless it has had work.
    if (!busy && idle_since == kNever) idle_since = group.has_lane() ? Time() : now;
    if (busy) idle_since = now;
    const bool is_idle = linger ? now - idle_since > kStayAwake : !busy;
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
  for (const auto& [id, group] : groups_) wake(*group);
}

void Groups::stop() {
  for (const auto& [id, group] : groups_) group->stop();
}

void Groups::drain() {
  is_draining_ = true;
  for (Group* group : all()) group->drain();
}

bool Groups::have_all_ended() const {
  return std::ranges::all_of(groups_, [](const auto& it) { return it.second->has_ended(); });
}

std::vector<Group*> Groups::all() const {
  std::vector<Group*> groups;
  groups.reserve(groups_.size());
  for (const auto& [id, group] : groups_) groups.push_back(group.get());
  return groups;
}

void Groups::wake(Group& group) {
  const auto known = std::find_if(awake_.begin(), awake_.end(),
                                  [&](const Awake& it) { return it.group == &group; });
  if (known != awake_.end()) {
    known->idle_since = kNever;
    return;
  }
  awake_.push_back({&group, kNever});
  group.on_wake();
  trim_.set(kNever);
}

void Groups::retire(Group& group) {
  services_.loop.defer([this, id = group.id()] {
    const auto known = groups_.find(id);
    if (known == groups_.end()) return;
    std::erase_if(awake_, [&](const Awake& it) { return it.group == known->second.get(); });
    history_.keep(known->second->stats());
    groups_.erase(known);
    services_.metrics.set_groups(groups_.size());
    trim_.set_after(kTrimAfter);
  });
}

}  // namespace huddle::daemon
