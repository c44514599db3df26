// What a TCP store's clients and its server say. A client sends kMagic and the protocol's number in
// one byte, and gets kMagic and a reply. From then on it sends one request and awaits its reply.
#pragma once

#include "base/codec.h"
#include "base/text.h"

namespace huddle::client::tcp {

inline constexpr std::string_view kMagic = "huddle-store";
inline constexpr char kProtocol = 1;

inline constexpr std::size_t kMaxKeyBytes = 4096;
inline constexpr std::size_t kMaxValueBytes = std::size_t{64} << 20;
inline constexpr std::size_t kMaxFrameBytes = kMaxKeyBytes + kMaxValueBytes + 64;

enum class Verb : std::uint8_t { kSet, kWaitGet, kRemove };

struct Request {
  Verb verb = Verb::kSet;
  std::string key;
  std::string value;
  /// Negative: no limit.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(verb, key, value, timeout_ms); }
};

/// Has a value only for a kWaitGet that found one.
using Reply = std::variant<StatusError, std::optional<std::string>>;

/// Requests and replies travel behind their length.
using FrameLength = std::uint32_t;

template <class Message>
std::string frame(const Message& message) {
  return encode(encode(message));
}

inline void check_sizes(const std::string& key, const std::string& value) {
  if (key.size() <= kMaxKeyBytes && value.size() <= kMaxValueBytes) return;
  throw StatusError(
      HUDDLE_ERROR_ARGUMENT,
      concat("the key has ", key.size(), " bytes and the value ", value.size(),
             ", but a TCP store's limits are ", kMaxKeyBytes, " and ", kMaxValueBytes));
}

}  // namespace huddle::client::tcp
