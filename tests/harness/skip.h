// Skips that CI must never take. CI runs as root and installs the tools that the tests use, so it
// sets HUDDLE_TESTS_MUST_RUN=1, which turns these skips into failures. For what CI's machine may
// rightly lack, such as a GPU or a feature of the CPU or the kernel, use a plain GTEST_SKIP.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <string_view>

/// Unless `condition` holds, leaves the test or its SetUp. `need` completes "this test needs".
#define REQUIRE_OR_SKIP(condition, need)                                      \
  do {                                                                        \
    if (condition) break;                                                     \
    if (huddle::harness::tests_must_run()) {                                  \
      FAIL() << "HUDDLE_TESTS_MUST_RUN is 1, but this test needs " << (need); \
    }                                                                         \
    GTEST_SKIP() << "this test needs " << (need);                             \
  } while (false)

#define REQUIRE_ROOT_OR_SKIP() REQUIRE_OR_SKIP(geteuid() == 0, "root, to act as another user")

namespace huddle::harness {

inline bool tests_must_run() {
  const char* setting = std::getenv("HUDDLE_TESTS_MUST_RUN");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace huddle::harness
