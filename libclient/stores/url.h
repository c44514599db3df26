#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace huddle::client {

struct StoreUrl {
  enum class Scheme { kFile, kTcp, kRedis };

  /// Throws HUDDLE_ERROR_ARGUMENT for an invalid URL. The message never holds a password.
  static StoreUrl parse(std::string_view text);
  /// The URL without its user and password.
  std::string text() const;

  Scheme scheme = Scheme::kFile;
  std::string directory;
  /// An IPv6 address has no brackets here.
  std::string host;
  std::uint16_t port = 0;
  std::string user;
  std::string password;
  std::uint32_t database = 0;
};

}  // namespace huddle::client
