// Fixtures for the tests that look at a running daemon through the `huddle` command.
#pragma once

#include <nlohmann/json.hpp>

#include "shm/messages/status.h"
#include "tests/harness/faults.h"

namespace huddle::harness {

using Json = nlohmann::json;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// A group name with quotes, a backslash, a new line, a terminal's escape sequence, markup, and
/// bytes that are not UTF-8. Below it is how Huddle must show that name.
inline constexpr const char* kOddName = "é \"a\" \\ \n<3>\x1b[2J\xc2\x9b {x=1} \xff\xe2\x80\xae";
inline constexpr const char* kOddNameShown = "é \"a\" \\ ?<3>?[2J? {x=1} ??";

std::string command_path();
/// Runs `huddle` with HUDDLE_SOCKET set to the daemon, and returns what it prints. Expects it to
/// exit with `code`.
std::string command(const Daemon& daemon, std::vector<std::string> arguments, int code = 0);
/// The daemon's part of `huddle status --json`.
Json status_of(const Daemon& daemon);
/// The first group in the daemon's status.
inline Json group_on(const Daemon& daemon) { return status_of(daemon).at("groups").at(0); }

/// Keeps a job's ranks in their groups while the test inspects the daemon.
class Pause {
 public:
  /// A rank calls this, and blocks until the test calls `release`.
  void hold() {
    held_.reach();
    released_.await();
  }
  /// Waits until so many ranks are in `hold`.
  void await(int ranks) const { held_.await(ranks); }
  void release() { released_.reach(); }

 private:
  Milestone held_;
  Milestone released_;
};

}  // namespace huddle::harness
