#include "daemon/keys/cluster_key.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/descriptor.h"
#include "base/text.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kMinKeyLength = 32;
constexpr std::size_t kMaxKeyLength = 1024;

ClusterKey::Bytes expand(std::string_view secret, std::string_view purpose) {
  const std::unique_ptr<EVP_PKEY_CTX, decltype(&EVP_PKEY_CTX_free)> context(
      EVP_PKEY_CTX_new_id(EVP_PKEY_HKDF, nullptr), EVP_PKEY_CTX_free);
  const auto set_bytes = [&](auto setter, std::string_view text) {
    return setter(context.get(), reinterpret_cast<const unsigned char*>(text.data()),
                  static_cast<int>(text.size())) == 1;
  };
  ClusterKey::Bytes key{};
  std::size_t size = key.size();
  if (!context || EVP_PKEY_derive_init(context.get()) != 1 ||
      EVP_PKEY_CTX_set_hkdf_md(context.get(), EVP_sha256()) != 1 ||
      !set_bytes(EVP_PKEY_CTX_set1_hkdf_key, secret) ||
      !set_bytes(EVP_PKEY_CTX_add1_hkdf_info, purpose) ||
      EVP_PKEY_derive(context.get(), key.data(), &size) != 1) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "OpenSSL cannot compute HKDF");
  }
  return key;
}

std::string read_key_file(const std::string& path) {
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                        "cannot read " + path);
  struct stat about {};
  if (fstat(file.get(), &about) != 0 || !S_ISREG(about.st_mode)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, path + " is not a file");
  }
  if ((about.st_mode & (S_IROTH | S_IWOTH)) != 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(path, " is open to every user. Run: chmod o-rw ", path));
  }
  std::string text(4 * kMaxKeyLength, '\0');
  const ssize_t bytes = ::read(file.get(), text.data(), text.size());
  if (bytes < 0) throw system_error("cannot read " + path);
  text.resize(static_cast<std::size_t>(bytes));
  return text;
}

}  // namespace

ClusterKey ClusterKey::read(const std::string& path) {
  const std::string text = read_key_file(path);
  std::string_view word = text;
  if (word.starts_with("\xef\xbb\xbf")) word.remove_prefix(3);
  constexpr std::string_view kSpace = " \t\r\n";
  word.remove_prefix(std::min(word.find_first_not_of(kSpace), word.size()));
  word = word.substr(0, word.find_last_not_of(kSpace) + 1);
  if (word.size() < kMinKeyLength || word.size() > kMaxKeyLength ||
      !std::all_of(word.begin(), word.end(), [](char c) { return c > ' ' && c <= '~'; })) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(path, " must hold one word of ", kMinKeyLength, " to ", kMaxKeyLength,
                             " printable characters. Make one with: openssl rand -hex 32"));
  }
  ClusterKey key{expand(word, "huddle curve"), expand(word, "huddle tls")};
  std::memcpy(key.fingerprint.words.data(), expand(word, "huddle fingerprint").data(),
              sizeof key.fingerprint.words);
  return key;
}

}  // namespace huddle::daemon
