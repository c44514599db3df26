#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/groups/group.h"
#include "daemon/groups/roster_requests.h"
#include "daemon/ranks/history.h"

namespace huddle::daemon {

/// All of this node's groups. The event loop polls the control segments of those that have just
/// been busy. The rest cost nothing until a doorbell or a frame wakes them.
class Groups final : private Group::Owner {
 public:
  /// `records` is null if failed jobs are not to be recorded.
  explicit Groups(const Services& services, RecordWriter* records = nullptr);

  const Services& services() const { return services_; }

  /// Creates the group if this is its first rank here. A group lasts at least until all of its
  /// members have departed.
  void attach(Member& member, shm::Attach request, Account& account, const shm::Attached& answer);
  /// Returns false, and sends nothing, unless the user has a group of that round here.
  bool send_roster(Member& member, const RosterRequests::Key& key);
  RosterRequests& roster_requests() { return roster_requests_; }
  void shrink(Member& member, const shm::Shrink& request, const Account& account);
  bool empty() const { return groups_.empty(); }

  /// Returns whether any group had anything to do. If `linger` is false, the groups that had
  /// nothing go to sleep at once.
  bool poll(Time now, bool linger);
  bool any_awake() const { return !awake_.empty(); }
  /// Records the calls that ranks have done in their lanes, for which they ring no doorbell.
  void catch_up();
  /// Polls every group, after an event whose group is not known.
  void wake_all();
  /// Fails every group, because the daemon is stopping.
  void stop();
  /// Refuses new groups, and stops each group once the calls that are pending now have ended.
  void drain();
  bool have_all_ended() const;

  std::vector<Group*> all() const;
  const GroupHistory& history() const { return history_; }
  Jobs& jobs() { return jobs_; }

 private:
  struct Awake {
    Group* group;
    /// This is kNever if the group has been woken since the last poll.
    Time idle_since;
  };

  void wake(Group& group) override;
  void retire(Group& group) override;
  Group& create(shm::Roster roster, const Token& id, Account& account,
                std::int64_t join_timeout_ms) override;
  Group* find(const Token& id) override;
  Group* find(const RosterRequests::Key& key);
  void heartbeat();

  const Services& services_;
  GroupHistory history_;
  Jobs jobs_;
  RosterRequests roster_requests_;
  std::unordered_map<Token, std::unique_ptr<Group>, Token::Hash> groups_;
  std::vector<Awake> awake_;
  bool is_draining_ = false;
  Timer trim_;
  Timer heartbeat_timer_;
};

}  // namespace huddle::daemon
