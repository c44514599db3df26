#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/groups/group.h"

namespace huddle::daemon {

/// All of this node's groups. The loop polls the boards of those that have just been busy, and the
/// rest cost nothing until a doorbell or a frame wakes them.
class Groups final : private Group::Owner {
 public:
  explicit Groups(const Services& services);

  /// The group lasts at least until the member departs from it.
  Group& attach(Member& member, const shm::Attach& request, uid_t user);

  /// Reports whether any group had anything to do. Unless they may `linger`, those that had nothing
  /// go to sleep at once.
  bool poll(Time now, bool linger);
  bool any_awake() const { return !awake_.empty(); }
  /// For when something has happened that no group was told of.
  void wake_all();
  /// Ends every group, because the daemon is stopping.
  void stop();

 private:
  struct Awake {
    Group* group;
    /// kNever if it has been woken since the last poll.
    Time idle_since;
  };

  void wake(Group& group) override;
  void retire(Group& group) override;

  const Services& services_;
  std::unordered_map<shm::Token, std::unique_ptr<Group>, shm::Token::Hash> groups_;
  std::vector<Awake> awake_;
  Timer trim_;
};

}  // namespace huddle::daemon
