#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "kernels/types.h"
#include "tests/cli/command_test.h"

namespace huddle::cli {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

class HuddleBench : public CommandTest {
 protected:
  /// The report of a run that must succeed.
  json bench(const std::string& flags) {
    const Outcome outcome = run_huddle("bench " + flags + " --json --warmup 1 --iterations 2");
    EXPECT_EQ(outcome.code, 0) << flags << "\n" << outcome.errors;
    return json::parse(outcome.output);
  }

  static std::vector<std::int64_t> column(const json& report, const char* name) {
    std::vector<std::int64_t> values;
    for (const json& row : report.at("results")) values.push_back(row.at(name));
    return values;
  }
};

TEST_F(HuddleBench, PrintsTheColumnsOfNcclTests) {
  const Outcome outcome = run_huddle("bench allreduce -n 2 -b 1K -e 1M -f 32");
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
  EXPECT_THAT(outcome.output, ContainsRegex("# +size +count +type +time +algbw +busbw +wrong\n"));
  EXPECT_THAT(outcome.output, ContainsRegex("\n +1024 +256 +float32( +[0-9.]+){3} +0\n"
                                            " +32768 +8192 +float32( +[0-9.]+){3} +0\n"
                                            " +1048576 +262144 +float32( +[0-9.]+){3} +0\n$"));
}

TEST_F(HuddleBench, DerivesBandwidthsFromTheTime) {
  const json report = bench("allreduce -n 4 --nodes 2 -b 1M -e 1M");
  EXPECT_EQ(report.at("ranks"), 4);
  const json& row = report.at("results").at(0);
  const double algbw = (1 << 20) / (row.at("time").get<double>() * 1e-6) / 1e9;
  EXPECT_NEAR(row.at("algbw"), algbw, algbw * 1e-9);
  EXPECT_NEAR(row.at("busbw"), algbw * 1.5, algbw * 1e-9);
}

TEST_F(HuddleBench, RoundsSizesDownToWholeElementsAndRunsEachOnce) {
  const json report = bench("allreduce -n 1 -b 0 -e 100 -f 3 --dtype float64");
  EXPECT_THAT(column(report, "size"), ElementsAre(0, 8, 24, 80));
  EXPECT_THAT(column(report, "count"), ElementsAre(0, 1, 3, 10));
}

TEST_F(HuddleBench, RunsEachAlgorithmOnEachKindOfMemory) {
  for (const std::string algorithm : {"auto", "ring_chunked", "recursive_doubling"}) {
    for (const std::string memory : {"shared", "private"}) {
      std::string flags = "allreduce -n 4 --nodes 3 -b 12 -e 3M -f 512";
      flags.append(" --algorithm ").append(algorithm).append(" --memory ").append(memory);
      const json report = bench(flags);
      EXPECT_EQ(report.at("algorithm"), algorithm);
      EXPECT_EQ(report.at("memory"), memory);
      EXPECT_THAT(column(report, "wrong"), ElementsAre(0, 0, 0));
    }
  }
}

TEST_F(HuddleBench, AgreesWithHuddleOnEveryDtypeAndOp) {
  for (int dtype = HUDDLE_FLOAT16; dtype <= HUDDLE_BOOL; ++dtype) {
    for (int op = HUDDLE_SUM; op <= HUDDLE_BXOR; ++op) {
      if (!kernels::is_defined(huddle_op(op), huddle_dtype(dtype))) continue;
      std::string flags = "allreduce -n 5 --nodes 2 -b 40K -e 40K";
      flags.append(" --dtype ").append(kernels::name(huddle_dtype(dtype)));
      flags.append(" --op ").append(kernels::name(huddle_op(op)));
      const json report = bench(flags);
      EXPECT_EQ(report.at("op"), kernels::name(huddle_op(op)));
      EXPECT_EQ(report.at("results").at(0).at("type"), kernels::name(huddle_dtype(dtype)));
      EXPECT_THAT(column(report, "wrong"), ElementsAre(0)) << flags;
    }
  }
}

TEST_F(HuddleBench, TimesABarrierInOneRow) {
  const json report = bench("barrier -n 3 --nodes 2");
  EXPECT_THAT(column(report, "size"), ElementsAre(0));
  EXPECT_GT(report.at("results").at(0).at("time"), 0);
}

TEST_F(HuddleBench, AsOneRankOfAJobCountsAnotherRanksWrongElementsAndFails) {
  const Outcome outcome =
      run({HUDDLE_COMMAND, "run", "-n", "2", "--", FAULTY_HUDDLE_COMMAND, "bench", "allreduce",
           "-b", "512", "-e", "2K", "--warmup", "2", "--iterations", "3", "--json"});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(column(json::parse(outcome.output), "wrong"), ElementsAre(0, 5, 0));
  EXPECT_THAT(outcome.errors, HasSubstr("5 elements were wrong"));
}

TEST_F(HuddleBench, ExplainsMistakesOnItsCommandLine) {
  expect_refusal("bench allsum -n 2", "one of: allreduce,");
  expect_refusal("bench allreduce -n 2 -b 1X", "-b is \"1X\"");
  expect_refusal("bench allreduce -n 2 -e -4", "-e is \"-4\"");
  expect_refusal("bench allreduce -n 2 -e 99999999999G", "must be a size");
  expect_refusal("bench allreduce -n 2 -e 999999G", "more than this machine's");
  expect_refusal("bench allreduce -n 2 -b 1M -e 1K", "-b 1M is more than -e 1K");
  expect_refusal("bench allreduce -n 2 -f 1", "would never grow");
  expect_refusal("bench allreduce -n 2 --iterations 0", "--iterations is \"0\"");
  expect_refusal("bench allreduce -n 2 --dtype float", "float32");
  expect_refusal("bench allreduce -n 2 --op band", "not defined for --dtype float32");
  expect_refusal("bench allreduce -n 2 --algorithm fastest", "ring_chunked");
  expect_refusal("bench allreduce -n 2 --memory heap", "shared, private");
  expect_refusal("bench allreduce --nodes 2", "--nodes requires --ranks");
}

using Demo = CommandTest;

TEST_F(Demo, ShowsACheckedTableAndTheTimingOfBothDaemons) {
  const Outcome outcome = run({SHOW_ALLREDUCE_SCRIPT, HUDDLE_COMMAND});
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
  EXPECT_THAT(outcome.output, ContainsRegex("16777216 +4194304 +float32( +[0-9.]+){3} +0\n"));
  EXPECT_THAT(outcome.output, ContainsRegex("\n +0 +4K-64K +[a-z_]+ +50 +[0-9.]+\n"));
  EXPECT_THAT(outcome.output, ContainsRegex("\n +1 +4K-64K +[a-z_]+ +50 +[0-9.]+\n"));
}

}  // namespace
}  // namespace huddle::cli
