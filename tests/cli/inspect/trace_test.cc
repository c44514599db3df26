#include <map>
#include <set>

#include "tests/harness/inspect.h"
#include "tests/harness/sends.h"

namespace huddle::harness {
namespace {

/// Returns the calls in a trace. It also checks that the events of each track nest, which trace
/// viewers require.
std::vector<Json> calls_in(const std::string& text) {
  const Json trace = Json::parse(text);
  EXPECT_EQ(trace["metadata"]["huddle_trace_format"], 1);
  std::vector<Json> calls;
  std::map<int, std::pair<double, double>> spans;
  for (const Json& event : trace["traceEvents"]) {
    if (event["ph"] != "X") continue;
    const double start = event["ts"];
    const double end = start + event["dur"].get<double>();
    auto& [from, until] = spans[event["tid"]];
    EXPECT_GE(start + 1e-4, event["cat"] == "phase" ? from : until) << event;
    if (event["cat"] == "phase") {
      EXPECT_LE(from = end, until + 1e-4) << event;
    } else {
      calls.push_back(event);
      from = start;
      until = end;
    }
  }
  return calls;
}

TEST(Trace, HoldsTheCallsOfAFailedGroupUpToItsCauseWhateverRunsAfterwards) {
  Nodes nodes(2);
  Pause pause;
  Job job(nodes, {0, 1}, [&](Self& self) {
    std::array<huddle_request*, 3> requests{};
    for (auto& request : requests) ASSERT_OK(huddle_barrier(self.group, nullptr, &request));
    for (auto* request : requests) finish(request);
    expect_working_sum(self);
    if (self.rank == 1) pause.hold();
    EXPECT_EQ(huddle_barrier(self.group, nullptr, nullptr), HUDDLE_ERROR_RANK_LOST);
  });
  pause.await(1);
  EXPECT_TRUE(eventually([&] { return group_on(nodes[0])["oldest_collective"]["number"] == 5; }));
  const std::string id = group_on(nodes[0])["id"];
  EXPECT_EQ(calls_in(command(nodes[0], {"trace"})).at(4)["args"]["status"], "pending");
  job.kill(1);
  job.finish();

  Job(nodes, {0}, [&](Self& self) {
    for (int i = 0; i < 70; ++i) EXPECT_OK(huddle_leave(join_named(self, "brief").group));
    for (int i = 0; i < 5000; ++i) ASSERT_OK(huddle_barrier(self.group, nullptr, nullptr));
    const auto latest =
        calls_in(command(nodes[0], {"trace", "--group", status_of(nodes[0])["groups"][0]["id"]}));
    ASSERT_EQ(latest.size(), 4096);
    EXPECT_EQ(latest.front()["args"]["number"], 5000 - 4095);
    EXPECT_EQ(latest.back()["args"]["number"], 5000);
  }).finish();
  EXPECT_TRUE(eventually([&] { return status_of(nodes[0])["groups"].size() == 64; }));

  const TempDir directory;
  EXPECT_THAT(command(nodes[0], {"trace", "--group", id, "-o", directory / "trace.json"}),
              HasSubstr("wrote 5 calls of 1 group"));
  const std::vector<Json> calls = calls_in(read_file(directory / "trace.json"));
  ASSERT_EQ(calls.size(), 5);
  EXPECT_EQ(calls[3]["name"], "allreduce");
  EXPECT_EQ(calls[3]["args"]["bytes"], 4000);
  EXPECT_EQ(calls[3]["args"]["algorithm"], "recursive_doubling");
  EXPECT_EQ(calls[4]["args"]["status"], "rank_lost");
  EXPECT_THAT(calls[4]["args"]["cause"].get<std::string>(), ContainsRegex("rank 1 .* died"));
}

TEST(Trace, HoldsTheLatestSendsAndReceivesOfOneNodeInOrderWithItsCollectives) {
  Nodes nodes(1);
  Pause pause;
  Job job(nodes, {0, 0}, [&](Self& self) {
    for (std::uint32_t salt = 0; salt < 3000; ++salt) {
      expect_working_exchange(self, 1 - self.rank, 2, salt);
    }
    expect_working_sum(self);
    expect_working_exchange(self, 1 - self.rank, 100'000);
    pause.hold();
  });
  pause.await(2);
  std::vector<Json> calls = calls_in(command(nodes[0], {"trace"}));
  ASSERT_EQ(calls.size(), 4096);
  std::ranges::sort(calls, {}, [](const Json& call) {
    return call["ts"].get<double>() + call["dur"].get<double>();
  });
  std::multiset<std::string> last;
  for (const Json& call : std::span(calls).last(5)) {
    EXPECT_EQ(call["args"]["status"], "ok");
    last.insert(concat(call["name"].get<std::string>().substr(0, 4), " ",
                       call["args"]["bytes"].get<int>()));
  }
  EXPECT_THAT(last, testing::ElementsAre("allr 4000", "recv 400000", "recv 400000", "send 400000",
                                         "send 400000"));
  EXPECT_EQ(group_on(nodes[0])["ranks"][1]["sends_and_receives_in_flight"], 0);
  pause.release();
}

TEST(Trace, NamesAGroupOrAFileThatIsNotThere) {
  const Daemon daemon;
  EXPECT_THAT(command(daemon, {"trace", "--group", "absent"}, 1), HasSubstr("no group \"absent\""));
  EXPECT_THAT(command(daemon, {"trace", "-o", "/dev/full"}, 1),
              HasSubstr("cannot write /dev/full"));
  EXPECT_THAT(calls_in(command(daemon, {"trace"})), testing::IsEmpty());
}

}  // namespace
}  // namespace huddle::harness
