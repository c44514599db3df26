// The harness must not let a check pass that has checked nothing.

#include <gtest/gtest-spi.h>

#include "tests/harness/daemon.h"

namespace huddle::harness {
namespace {

TEST(Harness, AMissingSeriesFailsTheTestAndIsNotTakenForZero) {
  const Daemon daemon;
  EXPECT_EQ(daemon.metric("huddle_groups"), 0);
  EXPECT_EQ(daemon.find_metric("huddle_groups"), 0);
  EXPECT_EQ(daemon.find_metric("huddle_group"), std::nullopt);
  EXPECT_NONFATAL_FAILURE(daemon.metric("huddle_group"), "no series huddle_group");
  EXPECT_NONFATAL_FAILURE(daemon.metric("huddle_errors_total", {"cause=\"none\""}), "none");
}

}  // namespace
}  // namespace huddle::harness
