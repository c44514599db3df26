#pragma once

#include <sys/types.h>

#include "shm/messages/roster.h"

namespace huddle::daemon {

/// Checks a roster that a client of `user` has written, and returns this node's number in it.
/// Throws if the roster is malformed, or if its ranks on this node are not that user's.
shm::Node check_roster(const shm::Roster& roster, const Token& self, uid_t user);

}  // namespace huddle::daemon
