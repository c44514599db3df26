#include "daemon/call/plan_decisions.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/codec.h"
#include "base/text.h"

namespace huddle::daemon {
namespace {

TEST(PlanDecisions, NameTheFirstNodeAndTheFirstThatDiffersInAnyOrderOfMerging) {
  std::minstd_rand random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::vector<PlanDecisions> parts(1 + random() % 8);
    std::vector<std::uint64_t> steps;
    for (PlanDecisions& part : parts) {
      steps.push_back(random() % 2 == 0 ? 1 : 1 + random() % 3);
      part.add(static_cast<shm::Rank>(steps.size() - 1), PlanDecision{.step = steps.back()});
    }
    // Add a node that has made no choice.
    parts.emplace_back();
    for (; parts.size() > 1; parts.pop_back()) {
      std::shuffle(parts.begin(), parts.end(), random);
      parts.front().merge(decode<PlanDecisions>(encode(parts.back())));
    }

    const auto odd = std::find_if(steps.begin(), steps.end(),
                                  [&](std::uint64_t step) { return step != steps.front(); });
    const auto fault = parts.front().fault();
    ASSERT_EQ(parts.front().differ(), odd != steps.end());
    ASSERT_EQ(fault.has_value(), odd != steps.end());
    if (!fault) continue;
    EXPECT_TRUE(fault->message.starts_with(
        concat("rank ", odd - steps.begin(), "'s daemon chose slices of ", *odd,
               " elements, but rank 0's chose slices of ", steps.front(), " elements")))
        << fault->message;
  }
}

}  // namespace
}  // namespace huddle::daemon
