#include "daemon/keys/route_token.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <array>
#include <cstring>

#include "base/codec.h"

namespace huddle::daemon {

Token derive(const Token& secret, std::string_view purpose, std::string_view message) {
  const std::string text = concat(purpose, ":", message);
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  if (HMAC(EVP_sha256(), secret.words.data(), sizeof secret.words,
           reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data(),
           nullptr) == nullptr) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "OpenSSL cannot compute HMAC-SHA-256");
  }
  Token derived;
  std::memcpy(derived.words.data(), digest.data(), sizeof derived.words);
  return derived;
}

Token group_id(const shm::Roster& roster) { return derive(roster.secret, "group", encode(roster)); }

Token make_route_token(const Token& group, const Token& from, const Token& to) {
  return derive(group, "ticket", encode(std::array{from, to}));
}

}  // namespace huddle::daemon
