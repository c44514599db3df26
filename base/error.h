#pragma once

#include <cerrno>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include <huddle/types.h>

namespace huddle {

inline constexpr std::int32_t kNobody = -1;

/// The one error type. It is thrown, stored and sent, from where a fault is found to the user.
struct StatusError : std::exception {
  huddle_status status = HUDDLE_ERROR_SYSTEM;
  std::string message;
  /// The rank at fault.
  std::int32_t culprit = kNobody;

  StatusError() = default;
  StatusError(huddle_status its_status, std::string text, std::int32_t rank = kNobody)
      : status(its_status), message(std::move(text)), culprit(rank) {}

  const char* what() const noexcept override { return message.c_str(); }

  /// `subject`, then " failed: " and the message. A timeout's message brings its own verb.
  StatusError about(std::string_view subject) const;

  void fields(auto& codec) { codec(status, message, culprit); }
};

/// "timed out after 30 s: " and the reason.
StatusError timeout_error(std::int64_t timeout_ms, std::string_view reason, std::int32_t culprit);

/// "`action`: " and the words for `code`. Exhausted resources count as a quota.
StatusError system_error(std::string_view action, int code = errno);

/// False for success, for HUDDLE_PENDING, and for a value that is no status.
inline bool is_failure(huddle_status status) {
  return status > HUDDLE_OK && status <= HUDDLE_ERROR_DEVICE && status != HUDDLE_PENDING;
}

/// "ok", "timeout", "rank_lost". Metrics use these as label values, so they never change.
const char* status_name(huddle_status status);

}  // namespace huddle
