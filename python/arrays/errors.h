#pragma once

#include <huddle/huddle.h>

#include <stdexcept>
#include <string>

#include "base/text.h"

namespace huddle::arrays {

/// A failure of the C API. It reaches Python as huddle.Error.
struct Failure : std::runtime_error {
  Failure(huddle_status code, const std::string& message, int rank = -1)
      : std::runtime_error(message), status(code), culprit(rank) {}

  /// The failure of the function that has just returned `code` on this thread.
  static Failure last(huddle_status code) {
    return {code, huddle_last_error(), huddle_last_culprit()};
  }

  huddle_status status;
  int culprit;
};

inline void check(huddle_status status) {
  if (status != HUDDLE_OK) throw Failure::last(status);
}

/// A bad argument, which fails the call on every rank. Its message completes "rank 3 passed ...".
struct Mistake : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void reject(const auto&... message) { throw Mistake(concat(message...)); }

}  // namespace huddle::arrays
