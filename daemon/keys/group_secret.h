// How a group's secret gets from rank 0's daemon to the others, through a store that strangers may
// be able to read. Each node's copy is encrypted with a key that only that node and node 0 can
// compute, and that depends on the whole roster, which is never the same for two joins.
#pragma once

#include <vector>

#include "daemon/keys/identity.h"

namespace huddle::daemon {

/// Runs on node 0. Returns the roster's secret, encrypted once for each of its nodes.
std::vector<Token> encrypt_secret(const Identity& self, const shm::Roster& roster);

/// Recovers the roster's secret from this node's encrypted copy. If the roster has been altered,
/// the result is garbage.
Token decrypt_secret(const Identity& self, const shm::Roster& roster, const Token& copy);

}  // namespace huddle::daemon
