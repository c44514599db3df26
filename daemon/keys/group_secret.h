// How a group's secret gets from rank 0's daemon to the others, through a store that strangers may
// be able to read. Each node's copy is encrypted with a key that only that node and node 0 can
// compute, and that depends on the whole roster, which is never the same for two joins.
#pragma once

#include <vector>

#include "daemon/keys/identity.h"

namespace huddle::daemon {

/// Makes a copy of a roster's secret for each of its nodes. That takes a key exchange for each, so
/// it is done a few at a time.
class SecretEncryptor {
 public:
  SecretEncryptor(const Identity& self, const shm::Roster& roster);

  /// Returns whether all copies have been made.
  bool advance();
  /// By node.
  const std::vector<Token>& copies() const { return copies_; }

 private:
  const Identity& self_;
  Token secret_;
  std::string digest_;
  std::vector<shm::PublicKey> keys_;
  std::vector<Token> copies_;
};

/// Recovers the roster's secret from this node's encrypted copy. If the roster has been altered,
/// the result is garbage.
Token decrypt_secret(const Identity& self, const shm::Roster& roster, const Token& copy);

}  // namespace huddle::daemon
