#pragma once

#include <sys/types.h>

#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Checks a roster, which a client of `user` wrote, and returns this node's place in it.
shm::Node check_roster(const shm::Roster& roster, const Token& self, uid_t user);

}  // namespace huddle::daemon
