// The TCP store's wire protocol. A client sends kMagic and a one-byte protocol version, and gets
// kMagic and a reply. After that it sends one request at a time, and waits for each reply.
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
  /// A negative value means no limit.
  std::int64_t timeout_ms = 0;

  void fields(auto& codec) { codec(verb, key, value, timeout_ms); }
};

/// Has a value only for a kWaitGet that found one.
using Reply = std::variant<StatusError, std::optional<std::string>>;

/// Each request and reply is preceded by its length.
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
