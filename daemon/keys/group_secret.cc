#include "daemon/keys/group_secret.h"

#include "base/codec.h"
#include "daemon/keys/route_token.h"

namespace huddle::daemon {
namespace {

std::string digest_without_secret(shm::Roster roster) {
  roster.secret = {};
  return encode(group_id(roster));
}

/// XORs `text` with a one-time pad, so the same function encrypts and decrypts.
Token apply_pad(Token text, const Token& shared, std::string_view roster_digest) {
  const Token pad = derive(shared, "secret", roster_digest);
  for (std::size_t i = 0; i < text.words.size(); ++i) text.words[i] ^= pad.words[i];
  return text;
}

}  // namespace

SecretEncryptor::SecretEncryptor(const Identity& self, const shm::Roster& roster)
    : self_(self), secret_(roster.secret), digest_(digest_without_secret(roster)) {
  for (const auto& node : roster.nodes) keys_.push_back(node->exchange_key);
}

bool SecretEncryptor::advance() {
  constexpr int kNodesAtATime = 16;
  for (int i = 0; i < kNodesAtATime && copies_.size() < keys_.size(); ++i) {
    copies_.push_back(apply_pad(secret_, self_.shared_with(keys_[copies_.size()]), digest_));
  }
  return copies_.size() == keys_.size();
}

Token decrypt_secret(const Identity& self, const shm::Roster& roster, const Token& copy) {
  if (roster.nodes.empty()) throw StatusError(HUDDLE_ERROR_ARGUMENT, "the roster is malformed");
  return apply_pad(copy, self.shared_with(roster.nodes.front()->exchange_key),
                   digest_without_secret(roster));
}

}  // namespace huddle::daemon
