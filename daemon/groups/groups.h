#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/groups/group.h"
#include "daemon/ranks/history.h"

namespace huddle::daemon {

/// All of this node's groups. The loop polls the boards of those that have just been busy, and the
/// rest cost nothing until a doorbell or a frame wakes them.
class Groups final : private Group::Owner {
 public:
  explicit Groups(const Services& services);

  const Services& services() const { return services_; }

  /// A group lasts at least until its members have departed from it.
  void attach(Member& member, shm::Attach request, Account& account);
  void shrink(Member& member, const shm::Shrink& request, const Account& account);
  bool empty() const { return groups_.empty(); }

  /// Reports whether any group had anything to do. Unless they may `linger`, those that had nothing
  /// go to sleep at once.
  bool poll(Time now, bool linger);
  bool any_awake() const { return !awake_.empty(); }
  /// Looks at what ranks have done in their lanes, for which they do not ring.
  void catch_up();
  /// For when something has happened that no group was told of.
  void wake_all();
  /// Ends every group, because the daemon is stopping.
  void stop();
  /// Takes no more groups, and ends each once the calls that are pending now have ended.
  void drain();
  bool have_all_ended() const;

  std::vector<Group*> all() const;
  const GroupHistory& history() const { return history_; }

 private:
  struct Awake {
    Group* group;
    /// kNever if it has been woken since the last poll.
    Time idle_since;
  };

  void wake(Group& group) override;
  void retire(Group& group) override;
  Group& create(shm::Roster roster, Account& account, std::int64_t join_timeout_ms) override;
  Group* find(const Token& id) override;
  void heartbeat();

  const Services& services_;
  std::unordered_map<Token, std::unique_ptr<Group>, Token::Hash> groups_;
  std::vector<Awake> awake_;
  GroupHistory history_;
  bool is_draining_ = false;
  Timer trim_;
  Timer heartbeat_timer_;
};

}  // namespace huddle::daemon
