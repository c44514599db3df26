// The last steps of a join, a split or a shrink, in which a rank attaches to the group at its
// daemon.
#pragma once

#include "libclient/group/group.h"

namespace huddle::client {

class PendingAttach {
 public:
  /// Sends the request, and returns once the daemon knows the
  /// group. Rank 0 must get that far before any other rank starts, or its daemon would hear of a
  /// group that it does not know.
  PendingAttach(std::shared_ptr<Connection> daemon, shm::Attach request);

  const shm::Attached& answer() const { return answer_; }
  /// Finishes attaching: see enter_group.
  std::shared_ptr<Group> await_everyone(const GroupOptions& options,
                                        const std::function<void()>& check) &&;

 private:
  void check_time();

  std::shared_ptr<Connection> daemon_;
  shm::Attach request_;
  /// How long this rank has waited, in all and since it last heard from its daemon. Only the time
  /// in which this process runs counts.
  Duration waited_{};
  Duration silence_{};
  shm::Attached answer_;
};

/// Maps the control segment, and returns once every rank has done so. If this rank cannot, all
/// ranks fail with the error that `blame` builds from the reason. `check` is called ten times a
/// second while waiting, and may throw.
std::shared_ptr<Group> enter_group(
    const std::shared_ptr<Connection>& daemon, shm::Roster roster, int rank,
    const GroupOptions& options, const std::function<void()>& check,
    const std::function<StatusError(huddle_status, const std::string&)>& blame);

}  // namespace huddle::client
