// Tests of joins with so many ranks that some of them relay for others.
#include "tests/harness/tensor.h"
#include "tests/harness/test_store.h"

namespace huddle::harness {
namespace {

/// Rank 0 deals with ranks 1 to 32, rank 1 with 33 to 64, and rank 2 with the rest.
constexpr int kRanks = 72;

huddle_status join_through(const Store& store, Self& self, Duration timeout = kWaitTimeout) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.store = store.handle();
  options.timeout_ms = timeout / std::chrono::milliseconds(1);
  return huddle_join(&options, &self.group);
}

TEST(LargeJoin, NoRankDealsWithMoreThan32OthersAndOneOfEachNodeReadsTheRoster) {
  constexpr int kNodes = 3;
  Nodes nodes(kNodes);
  const TestStore backend(StoreKind::kTcp);
  Milestone rosters_read;
  const auto body = [&](Self& self) {
    std::set<std::string> keys;
    CallbackCounts counts{.on_key = [&](const char* key) { keys.insert(key); }};
    ASSERT_OK(join_through(through_callbacks(backend.open(), &counts, /*removes=*/true), self));
    expect_working_sum(self);
    EXPECT_LE(keys.size(), self.rank <= 2 ? 4U * 32 : 8U) << "on rank " << self.rank;
    for (const std::string& key : keys) {
      if (key.ends_with("roster")) rosters_read.reach();
    }
  };
  Job(nodes, in_blocks(kRanks, kNodes), body, Job::Start::kUnjoined).finish();
  EXPECT_EQ(rosters_read.count(), kNodes);
}

TEST(LargeJoin, EveryRankHearsWhoNeverCameAndThoseBelowItAreNotBlamed) {
  Nodes nodes(2);
  for (const int absent : {1, 50}) {
    const TestStore backend(StoreKind::kTcp);
    Milestone started;
    const auto body = [&](Self& self) {
      const Store store = backend.open();
      started.reach();
      started.await(kRanks);
      if (self.rank == absent) return;
      // The others keep their long timeouts, so they fail in time only if they are told.
      const Duration timeout = self.rank == 0 ? std::chrono::seconds(3) : kWaitTimeout;
      expect_failure(join_through(store, self, timeout), HUDDLE_ERROR_TIMEOUT, absent,
                     concat("timed out after 3 s: rank ", absent, " has not joined"));
    };
    Job(nodes, interleaved(kRanks, 2), body, Job::Start::kUnjoined).finish();
  }
}

}  // namespace
}  // namespace huddle::harness
