// The errors that the backend raises in Python, and those that it gets from the C API.
#pragma once

#include <c10/util/Exception.h>
#include <c10/util/StringUtil.h>
#include <huddle/huddle.h>

#include <optional>
#include <stdexcept>
#include <string>

namespace huddle::pytorch {

/// How a function of the C API failed.
struct Failure {
  /// The failure of the function that has just returned `status` on this thread, if it failed.
  static std::optional<Failure> last(huddle_status status) {
    if (status == HUDDLE_OK) return std::nullopt;
    return Failure{status, huddle_last_error(), huddle_last_culprit()};
  }

  huddle_status status;
  std::string message;
  /// A rank of the group, or -1.
  int culprit = -1;
};

inline std::string message_of(const std::exception& error) {
  const auto* from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch != nullptr ? from_torch->what_without_backtrace() : error.what();
}

/// Makes an exception that reaches Python as torch.distributed.DistBackendError.
inline std::exception_ptr backend_error(const std::string& message) {
  return std::make_exception_ptr(c10::DistBackendError(message));
}

[[noreturn]] inline void fail(const std::string& message) {
  std::rethrow_exception(backend_error(message));
}

/// A bad argument, which fails the call on every rank. Its message completes "rank 3 passed ...".
struct Mistake : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void reject(const auto&... message) { throw Mistake(c10::str(message...)); }

}  // namespace huddle::pytorch
