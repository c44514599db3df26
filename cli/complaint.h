// How the command tells its user that something is wrong.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string_view>

#include <fmt/core.h>

namespace huddle::cli {

/// A mistake on the command line.
struct UsageError : std::runtime_error {
  static constexpr int kExitCode = 2;
  using std::runtime_error::runtime_error;
};

/// One write, so that lines from several processes stay whole. A closed stderr is no error.
inline void complain(std::string_view message) {
  std::fputs(fmt::format("huddle: {}\n", message).c_str(), stderr);
}

}  // namespace huddle::cli
