// The harness must not let a check pass that has checked nothing.

#include <gtest/gtest-spi.h>

#include "tests/harness/daemon.h"
#include "tests/harness/skip.h"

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

TEST(Harness, AMissingPrivilegeOrToolIsAFailureIfTheTestsMustRun) {
  const auto body = [] {
    EXPECT_FATAL_FAILURE(REQUIRE_OR_SKIP(false, "a tool"), "this test needs a tool");
  };
  EXPECT_EQ(Process(body, {{"HUDDLE_TESTS_MUST_RUN", "1"}}).wait(), 0);

  for (const auto& [setting, status] : {std::pair{"1", 1}, {"0", 77}, {"", 77}}) {
    Process script({"bash", "-c", "source \"$0\" && skip_or_fail a tool",
                    SOURCE_DIR "/tests/harness/skip.bash"},
                   {{"HUDDLE_TESTS_MUST_RUN", setting}});
    EXPECT_EQ(script.wait(), status) << script.output();
  }
}

}  // namespace
}  // namespace huddle::harness
