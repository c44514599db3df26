#include "daemon/keys/identity.h"

#include <openssl/err.h>
#include <openssl/evp.h>

#include "base/codec.h"
#include "daemon/keys/route_token.h"

namespace huddle::daemon {
namespace {

using Context = std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)>;

const unsigned char* bytes_of(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

Token id_of(const shm::PublicKey& key) { return derive(Token(), "node", encode(key)); }

std::string signed_text_of(shm::NodeInfo info) {
  info.key_signature = {};
  return "card:" + encode(info);
}

std::string signed_text_of_credential(const Token& to) { return "pass:" + encode(to); }

bool verify(const shm::PublicKey& key, std::string_view message,
            const shm::Ed25519Signature& signature) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> theirs(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_ED25519, nullptr, key.data(), key.size()),
      EVP_PKEY_free);
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  const bool holds =
      theirs && context &&
      EVP_DigestVerifyInit(context.get(), nullptr, nullptr, nullptr, theirs.get()) == 1 &&
      EVP_DigestVerify(context.get(), signature.data(), signature.size(), bytes_of(message),
                       message.size()) == 1;
  // TLS would mistake an error left in this thread's OpenSSL queue for a failure of its own.
  ERR_clear_error();
  return holds;
}

[[noreturn]] void fail() {
  throw StatusError(HUDDLE_ERROR_SYSTEM, "OpenSSL cannot use Ed25519 or X25519");
}

std::shared_ptr<EVP_PKEY> make_pair(int type, shm::PublicKey& public_half) {
  const std::string seed = encode(std::array{Token::random(), Token::random()});
  std::shared_ptr<EVP_PKEY> pair(
      EVP_PKEY_new_raw_private_key(type, nullptr, bytes_of(seed), seed.size()), EVP_PKEY_free);
  std::size_t size = public_half.size();
  if (!pair || EVP_PKEY_get_raw_public_key(pair.get(), public_half.data(), &size) != 1) fail();
  return pair;
}

}  // namespace

Identity::Identity() {
  pair_ = make_pair(EVP_PKEY_ED25519, key_);
  id_ = id_of(key_);
  exchange_pair_ = make_pair(EVP_PKEY_X25519, exchange_key_);
}

Token Identity::shared_with(const shm::PublicKey& theirs) const {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> peer(
      EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, nullptr, theirs.data(), theirs.size()),
      EVP_PKEY_free);
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new(exchange_pair_.get(), nullptr), EVP_PKEY_CTX_free);
  shm::PublicKey shared{};
  std::size_t size = shared.size();
  const bool is_derived = peer && context && EVP_PKEY_derive_init(context.get()) == 1 &&
                          EVP_PKEY_derive_set_peer(context.get(), peer.get()) == 1 &&
                          EVP_PKEY_derive(context.get(), shared.data(), &size) == 1;
  ERR_clear_error();
  if (!is_derived) throw StatusError(HUDDLE_ERROR_ARGUMENT, "a node's exchange key is not valid");
  return derive(Token(), "shared", encode(shared));
}

shm::Ed25519Signature Identity::sign(std::string_view message) const {
  const Context context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  shm::Ed25519Signature signature{};
  std::size_t size = signature.size();
  if (!context || EVP_DigestSignInit(context.get(), nullptr, nullptr, nullptr, pair_.get()) != 1 ||
      EVP_DigestSign(context.get(), signature.data(), &size, bytes_of(message), message.size()) !=
          1) {
    fail();
  }
  return signature;
}

void Identity::sign(shm::NodeInfo& info) const { info.key_signature = sign(signed_text_of(info)); }

NodeCredential Identity::credential_for(const Token& node) const {
  return sign(signed_text_of_credential(node));
}

bool is_genuine(const shm::NodeInfo& info) {
  return info.id == id_of(info.key) && verify(info.key, signed_text_of(info), info.key_signature);
}

bool is_genuine(const NodeCredential& credential, const shm::PublicKey& from, const Token& to) {
  return verify(from, signed_text_of_credential(to), credential);
}

}  // namespace huddle::daemon
