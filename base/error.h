#pragma once

#include <cerrno>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include <huddle/types.h>

namespace huddle {

/// Stands in place of a rank.
inline constexpr std::int32_t kNobody = -1;

/// The one error type inside Huddle. It is thrown, stored and sent, from where a fault is found to
/// the C API. (huddle::Error is what the public C++ API throws.)
struct StatusError : std::exception {
  huddle_status status = HUDDLE_ERROR_SYSTEM;
  std::string message;
  /// The rank at fault.
  std::int32_t culprit = kNobody;

  StatusError() = default;
  StatusError(huddle_status its_status, std::string text, std::int32_t rank = kNobody)
      : status(its_status), message(std::move(text)), culprit(rank) {}

  const char* what() const noexcept override { return message.c_str(); }

  /// The same error, with a message that starts "`subject` failed: ", or "`subject` timed out" for
  /// a timeout.
  StatusError about(std::string_view subject) const;

  void fields(auto& codec) { codec(status, message, culprit); }
};

/// An error that reads "timed out after 30 s: `reason`".
StatusError timeout_error(std::int64_t timeout_ms, std::string_view reason, std::int32_t culprit);

/// An error that reads "`action`: " and then errno's text. Its status is HUDDLE_ERROR_QUOTA if a
/// resource has run out.
StatusError system_error(std::string_view action, int code = errno);

/// False for success, for HUDDLE_PENDING, and for a value that is no status.
inline bool is_failure(huddle_status status) {
  return status > HUDDLE_OK && status <= HUDDLE_ERROR_DEVICE && status != HUDDLE_PENDING;
}

/// Gives "ok", "timeout", "rank_lost" and so on. Metrics use these as label values, so they never
/// change.
const char* status_name(huddle_status status);

}  // namespace huddle
