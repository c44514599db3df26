// How Huddle's C++ wrappers report a failure.
#pragma once

#include <stdexcept>
#include <string>

#include <huddle/huddle.h>

namespace huddle {

/// The exception that the C++ API throws when a call fails.
class Error : public std::runtime_error {
 public:
  Error(huddle_status status, const std::string& message, int culprit = -1)
      : std::runtime_error(message), status_(status), culprit_(culprit) {}

  huddle_status status() const noexcept { return status_; }
  /// The rank at fault, or -1 if no rank was at fault.
  int culprit() const noexcept { return culprit_; }

 private:
  huddle_status status_;
  int culprit_;
};

/// Nothing in this namespace is part of the public interface.
namespace detail {

inline void check(huddle_status status) {
  if (status != HUDDLE_OK) throw Error(status, huddle_last_error(), huddle_last_culprit());
}

}  // namespace detail
}  // namespace huddle
