// How the command prints its output and its errors.
#pragma once

#include <cstdio>
#include <stdexcept>
#include <string_view>

#include <fmt/format.h>

#include "base/error.h"

namespace huddle::cli {

/// A mistake on the command line.
struct UsageError : std::runtime_error {
  static constexpr int kExitCode = 2;
  using std::runtime_error::runtime_error;
};

/// Uses a single write, so that lines from several processes stay whole. A closed stderr is
/// ignored.
inline void print_error(std::string_view message) {
  std::fputs(fmt::format("huddle: {}\n", message).c_str(), stderr);
}

/// Writes to standard output and flushes it. Throws if that fails.
inline void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw system_error("cannot write the output");
  }
}

}  // namespace huddle::cli
