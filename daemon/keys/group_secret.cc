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

std::vector<Token> encrypt_secret(const Identity& self, const shm::Roster& roster) {
  const std::string digest = digest_without_secret(roster);
  std::vector<Token> copies;
  copies.reserve(roster.nodes.size());
  for (const auto& node : roster.nodes) {
    copies.push_back(apply_pad(roster.secret, self.shared_with(node->exchange_key), digest));
  }
  return copies;
}

Token decrypt_secret(const Identity& self, const shm::Roster& roster, const Token& copy) {
  if (roster.nodes.empty()) throw StatusError(HUDDLE_ERROR_ARGUMENT, "the roster is malformed");
  return apply_pad(copy, self.shared_with(roster.nodes.front()->exchange_key),
                   digest_without_secret(roster));
}

}  // namespace huddle::daemon
