// The last step of a join or a split: every rank hands the roster to its daemon.
#pragma once

#include "libclient/connection.h"

namespace huddle::client {

struct Admission {
  shm::Roster roster;
  int rank = 0;
  shm::Joined joined;
};

class Attachment {
 public:
  /// Returns once the daemon knows the group. Rank 0 must get that far before any other rank
  /// starts, or its daemon would hear of a group that it does not know.
  Attachment(Connection& daemon, shm::Roster roster, int rank, std::int64_t timeout_ms);

  Admission await_everyone() &&;

 private:
  Connection& daemon_;
  Admission admission_;
  shm::Time deadline_;
};

}  // namespace huddle::client
