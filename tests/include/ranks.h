// Runs ranks that join through the C++ wrapper, and has the checks that its tests share.
#pragma once

#include <array>
#include <functional>
#include <string>

#include <huddle/huddle.hpp>

#include "tests/harness/job.h"

namespace huddle {

inline void on_ranks(const harness::Placement& placement, const std::function<void(Group&)>& body) {
  harness::run(
      placement,
      [&](harness::Self&) {
        Group group = Group::join();
        body(group);
      },
      harness::Job::Start::kUnjoined);
}

inline void expect_error(const std::function<void()>& action, huddle_status status, int culprit,
                         const std::string& words) {
  try {
    action();
    ADD_FAILURE() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    EXPECT_EQ(error.culprit(), culprit) << error.what();
    EXPECT_THAT(error.what(), testing::HasSubstr(words));
  }
}

inline void expect_usable(Group& group) {
  std::array ones{1, 1, 1};
  group.allreduce(ones);
  EXPECT_THAT(ones, testing::Each(group.size()));
}

}  // namespace huddle
