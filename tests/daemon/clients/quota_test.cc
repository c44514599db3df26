// A user who is at a quota is refused, and the user's other groups and other users go on.

#include "tests/harness/faults.h"
#include "tests/harness/skip.h"

namespace huddle::harness {
namespace {

void run_with_quota(const std::string& quota, const Placement& placement, const Job::Body& body) {
  const PrivateFile configuration("[quotas]\n" + quota);
  Nodes nodes(1, {"--config", configuration.path()});
  if (placement.back() == 1) nodes.add();
  Job(nodes, placement, body).finish();
}

huddle_status try_join(const char* name, huddle_group** group) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.name = name;
  return huddle_join(&options, group);
}

TEST(Quota, OnMemoryRefusesTheCallOnEveryRankAndSparesTheGroup) {
  run_with_quota("memory = '64M'", {0, 1}, [](Self& self) {
    {
      const Words tensor(Memory::kShared, 25 << 20);
      expect_failure(sum_in_place(self.group, tensor), HUDDLE_ERROR_QUOTA, 0,
                     "rank 0 .* user [0-9]+ is at the quota for bytes of memory: 104857600 needed, "
                     "[0-9]+ of 67108864 available. Raise quotas.memory");
    }
    for (int i = 0; i < 4; ++i) expect_working_sum(self, 10 << 20, Memory::kShared);
  });
}

TEST(Quota, ThatOneGroupHasUsedUpDoesNotFailAnotherWhoseFramesComeEarly) {
  run_with_quota("memory = '64M'\nconnections = 5", {0, 1}, [&](Self& self) {
    const Self greedy = join_named(self, "greedy");
    // Use up the quota with the largest buffer that it allows.
    std::optional<Words> hoard;
    for (std::size_t bytes = 64 << 20;; bytes -= 500 << 10) {
      hoard.reset();
      hoard.emplace(Memory::kShared, self.rank == 0 ? bytes / 4 : 1);
      const huddle_status status = huddle_broadcast(greedy.group, hoard->data(), hoard->data(), 1,
                                                    HUDDLE_UINT32, 0, nullptr, nullptr);
      if (status == HUDDLE_OK) break;
      ASSERT_EQ(status, HUDDLE_ERROR_QUOTA) << huddle_last_error();
    }
    const Words tensor(Memory::kPrivate, 1 << 20, 1);
    huddle_request* request = nullptr;
    if (self.rank == 1) {
      ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
    }
    // These barriers share a link with rank 1's first frames, which have therefore arrived when
    // they end.
    for (int i = 0; i < 20; ++i) ASSERT_OK(huddle_barrier(greedy.group, nullptr, nullptr));
    if (self.rank == 0) {
      ASSERT_OK(sum_in_place(self.group, tensor, nullptr, &request));
    }
    finish(request);
    EXPECT_TRUE(tensor.holds([](std::size_t) { return 2; }));
    EXPECT_OK(huddle_leave(greedy.group));
  });
}

TEST(Quota, OnMemoryLetsManyRanksHaveManyGroupsThatUseLittle) {
  run_with_quota("memory = '1G'", in_blocks(24, 1), [](Self& self) {
    std::vector<Self> groups;
    for (int i = 0; i < 16 && !testing::Test::HasFailure(); ++i) {
      ASSERT_OK(huddle_split(self.group, 0, self.rank, nullptr, &groups.emplace_back(self).group));
      expect_working_sum(groups.back());
    }
    for (const Self& group : groups) EXPECT_OK(huddle_leave(group.group));
  });
}

TEST(Quota, CountsASegmentOnceHoweverManyGroupsUseIt) {
  run_with_quota("memory = '64M'", {0}, [](Self& self) {
    const Words tensor(Memory::kShared, 10 << 20);
    const Self other = join_named(self, "other");
    EXPECT_OK(sum_in_place(self.group, tensor));
    EXPECT_OK(sum_in_place(other.group, tensor));
    EXPECT_OK(huddle_leave(other.group));
  });
}

TEST(Quota, OnMemoryCoversWhatASparseSumNeedsInTheDaemon) {
  run_with_quota("memory = '64M'", {0}, [](Self& self) {
    const std::vector<std::int64_t> indices(2 << 20);
    const std::vector<float> values(indices.size());
    const std::int64_t size = 1;
    const huddle_sparse_tensor in{sizeof in,    1, 0, &size, indices.size(), indices.data(),
                                  values.data()};
    huddle_sparse_tensor* out = nullptr;
    expect_failure(huddle_sparse_allreduce(self.group, &in, &out, HUDDLE_FLOAT32, HUDDLE_SUM,
                                           nullptr, nullptr),
                   HUDDLE_ERROR_QUOTA, 0, "quota for bytes of memory");
  });
}

TEST(Quota, OnGroupsRefusesTheNextUntilOneHasGone) {
  run_with_quota("groups = 2", {0, 0}, [](Self& self) {
    const Self second = join_named(self, "second");
    huddle_group* third = nullptr;
    expect_failure(try_join("third", &third), HUDDLE_ERROR_QUOTA, -1,
                   "quota for groups: 1 needed, 0 of 2 available");
    expect_working_sum(second);
    EXPECT_OK(huddle_leave(second.group));
    expect_working_sum(self);
    expect_working_sum(self);
    ASSERT_OK(try_join("third", &third));
    EXPECT_OK(huddle_leave(third));
  });
}

TEST(Quota, OnCallsRefusesACollectiveAndLetsThoseInFlightFinish) {
  Milestone posted;
  run_with_quota("calls = 3", {0, 1}, [&](Self& self) {
    if (self.rank == 1) posted.await();
    std::array<huddle_request*, 4> requests{};
    for (huddle_request*& request : requests)
      ASSERT_OK(huddle_barrier(self.group, nullptr, &request));
    // Once the daemon has answered a later join, it has read those four calls.
    huddle_join_options alone = HUDDLE_JOIN_OPTIONS_INIT;
    alone.size = 1;
    alone.name = self.rank == 0 ? "alone" : "apart";
    huddle_group* other = nullptr;
    ASSERT_OK(huddle_join(&alone, &other));
    EXPECT_OK(huddle_leave(other));
    posted.reach();

    for (int i = 0; i < 3; ++i) finish(requests[i]);
    expect_failure(huddle_wait(requests[3], -1), HUDDLE_ERROR_QUOTA, 0,
                   "quota for calls in flight: 1 needed, 0 of 3 available");
    huddle_request_free(requests[3]);
    expect_working_sum(self);
  });
}

TEST(Quota, OnCallsFailsTheGroupOfASendRatherThanLetTheNextTakeItsPlace) {
  run_with_quota("calls = 3", {0}, [](Self& self) {
    std::array<huddle_request*, 4> requests{};
    for (huddle_request*& request : requests) {
      ASSERT_OK(huddle_send(self.group, &self.rank, 1, HUDDLE_INT32, 0, 0, nullptr, &request));
    }
    for (huddle_request* request : requests) {
      expect_failure(huddle_wait(request, -1), HUDDLE_ERROR_QUOTA, 0, "quota for calls in flight");
      huddle_request_free(request);
    }
  });
}

TEST(Quota, OfOneUserLeavesAnotherAlone) {
  REQUIRE_ROOT_OR_SKIP();
  const PrivateFile configuration(concat("[users.", kOtherUser, "]\nconnections = 2"));
  Nodes nodes(1, {"--config", configuration.path()});
  nodes[0].open_to_all();
  Milestone crowded;
  Milestone finished;
  Process greedy([&] {
    become(kOtherUser);
    const RawClient first(nodes[0]);
    const RawClient second(nodes[0]);
    EXPECT_THAT(error_message(RawClient(nodes[0]).greeting),
                testing::HasSubstr("user 65534 is at the quota for connections: 1 needed, 0 of 2"));
    crowded.reach();
    finished.await();
  });
  crowded.await();
  Job(nodes, {0, 0, 0}, [](Self& self) { expect_working_sum(self); }).finish();
  finished.reach();
  EXPECT_EQ(greedy.wait(), 0);
}

TEST(Quota, OfAnyNodeFailsTheJoinOnAllWithItsCause) {
  const PrivateFile config("[quotas]\ngroups = 0");
  Nodes nodes(1);
  nodes.add({"--config", config.path()});
  const auto body = [](Self& self) {
    EXPECT_EQ(huddle_join(nullptr, &self.group), HUDDLE_ERROR_QUOTA);
    EXPECT_THAT(huddle_last_error(), testing::HasSubstr("at the quota for groups"));
  };
  for (const Placement& placement : {Placement{0, 1, 0}, Placement{1, 0, 0}}) {
    Job(nodes, placement, body, Job::Start::kUnjoined).finish();
  }
}

TEST(Quota, OfAnyNodeFailsAShrinkOnAllWithItsCause) {
  const PrivateFile config("[quotas]\ngroups = 1");
  Nodes nodes(1);
  nodes.add({"--config", config.path()});
  Job(nodes, {0, 1, 0}, [](Self& self) {
    huddle_group* smaller = nullptr;
    expect_failure(huddle_shrink(self.group, &smaller), HUDDLE_ERROR_QUOTA, 1, "quota for groups");
  }).finish();
}

}  // namespace
}  // namespace huddle::harness
