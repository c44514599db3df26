#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "kernels/types.h"
#include "shm/collective/signature.h"
#include "tests/cli/fixture.h"

namespace huddle::cli {
namespace {

using nlohmann::json;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

/// The collectives that move data. Where only the root has an output, the root is the last of three
/// ranks, because that is the rank whose output the faults spoil.
const Words kDataCollectives{"allreduce",       "reduce --root 2", "broadcast",      "allgather",
                             "gather --root 2", "scatter",         "reduce_scatter", "alltoall"};

class HuddleBench : public CommandTest {
 protected:
  /// Runs the benchmark, expects it to succeed, and returns its JSON report.
  json bench(const std::string& flags) {
    const Outcome outcome = run_huddle("bench " + flags + " --json --warmup 1 --iterations 2");
    EXPECT_EQ(outcome.code, 0) << flags << "\n" << outcome.errors;
    return json::parse(outcome.output);
  }

  /// Runs four calls on three ranks, with one of the faults of faulty_library.cc.
  Outcome bench_with_fault(const std::string& fault, const std::string& flags) {
    Words command{HUDDLE_COMMAND,        "run",  "-n", "3", "--", "env", "FAULT=" + fault,
                  FAULTY_HUDDLE_COMMAND, "bench"};
    const Words rest = split(flags + " -b 1200 -e 1200 --warmup 1 --iterations 3 --json", ' ');
    command.insert(command.end(), rest.begin(), rest.end());
    return run(command);
  }

  /// Returns how many wrong elements a run reports, and expects the run to fail with that number.
  std::int64_t wrong_with_fault(const std::string& fault, const std::string& flags) {
    const Outcome outcome = bench_with_fault(fault, flags);
    const std::int64_t wrong = column(json::parse(outcome.output), "wrong").at(0);
    EXPECT_EQ(outcome.code, 1) << flags;
    EXPECT_THAT(outcome.errors, HasSubstr(std::to_string(wrong) + " elements were wrong"));
    return wrong;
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

TEST_F(HuddleBench, MeansBySizeCountAndBandwidthsWhatNcclTestsDoes) {
  struct Case {
    std::string collective;
    int count;
    double bus_factor;
  };
  for (const Case& each : std::vector<Case>{{"allreduce", 1024, 1.5},
                                            {"reduce", 1024, 1},
                                            {"broadcast", 1024, 1},
                                            {"allgather", 256, 0.75},
                                            {"gather", 256, 0.75},
                                            {"scatter", 256, 0.75},
                                            {"reduce_scatter", 256, 0.75},
                                            {"alltoall", 256, 0.75},
                                            {"sendrecv", 1024, 1}}) {
    SCOPED_TRACE(each.collective);
    const json report = bench(each.collective + " -n 4 --nodes 2 -b 4K -e 4K");
    EXPECT_EQ(report.at("ranks"), 4);
    const json& row = report.at("results").at(0);
    EXPECT_EQ(row.at("size"), 4096);
    EXPECT_EQ(row.at("count"), each.count);
    const double algbw = 4096 / (row.at("time").get<double>() * 1e-6) / 1e9;
    EXPECT_NEAR(row.at("algbw"), algbw, algbw * 1e-9);
    EXPECT_NEAR(row.at("busbw"), algbw * each.bus_factor, algbw * 1e-9);
  }
}

TEST_F(HuddleBench, RoundsSizesDownToWholeElementsAndRunsEachOnce) {
  const json report = bench("allreduce -n 1 -b 0 -e 100 -f 3 --dtype float64");
  EXPECT_THAT(column(report, "size"), ElementsAre(0, 8, 24, 80));
  EXPECT_THAT(column(report, "count"), ElementsAre(0, 1, 3, 10));
}

TEST_F(HuddleBench, RoundsSizesDownToEqualBlocks) {
  const json report = bench("allgather -n 3 -b 4 -e 64");
  EXPECT_THAT(column(report, "size"), ElementsAre(0, 12, 24, 60));
  EXPECT_THAT(column(report, "count"), ElementsAre(0, 1, 2, 5));
}

TEST_F(HuddleBench, RunsEachAlgorithmOfEachCollectiveAcrossNodes) {
  for (const shm::Traits& collective : shm::all_collectives()) {
    if (collective.out == shm::Side::kNone) continue;
    for (const huddle_algorithm algorithm : collective.algorithms) {
      std::string flags(collective.name);
      flags.append(" -n 5 --nodes 3 -b 20 -e 2M -f 256 --algorithm ").append(shm::name(algorithm));
      if (collective.has_root()) flags.append(" --root 3");
      const json report = bench(flags);
      EXPECT_EQ(report.at("algorithm"), shm::name(algorithm));
      EXPECT_THAT(column(report, "wrong"), ElementsAre(0, 0, 0)) << flags;
    }
  }
}

TEST_F(HuddleBench, RunsEachCollectiveOnPrivateMemory) {
  for (const std::string& collective : kDataCollectives) {
    const json report = bench(collective + " -n 4 --nodes 3 -b 48 -e 3M -f 256 --memory private");
    EXPECT_EQ(report.at("memory"), "private");
    EXPECT_THAT(column(report, "wrong"), ElementsAre(0, 0, 0)) << collective;
  }
}

TEST_F(HuddleBench, SendsRoundARingOfAnySize) {
  for (const std::string ring : {"-n 1", "-n 2 --nodes 2", "-n 5 --nodes 3 --memory private"}) {
    const json report = bench("sendrecv -b 48 -e 3M -f 256 " + ring);
    EXPECT_THAT(column(report, "wrong"), ElementsAre(0, 0, 0)) << ring;
  }
}

TEST_F(HuddleBench, GivesTheLibraryItsAlgorithmBaseAndRoot) {
  const Outcome bcube = bench_with_fault("tell", "allreduce --algorithm bcube --base 3");
  EXPECT_THAT(bcube.errors, HasSubstr("algorithm 5, base 3\n"));
  EXPECT_EQ(json::parse(bcube.output).at("base"), 3);
  const Outcome chain = bench_with_fault("tell", "broadcast --algorithm chain --root 1");
  EXPECT_THAT(chain.errors, HasSubstr("root 1, algorithm 7, base 0\n"));
  EXPECT_EQ(json::parse(chain.output).at("root"), 1);
}

TEST_F(HuddleBench, AgreesWithHuddleOnEveryDtypeAndOp) {
  for (const huddle_dtype dtype : kernels::reducible_dtypes()) {
    for (int op = HUDDLE_SUM; op <= HUDDLE_BXOR; ++op) {
      if (!kernels::is_defined(huddle_op(op), dtype)) continue;
      std::string flags = "allreduce -n 5 --nodes 2 -b 40K -e 40K";
      flags.append(" --dtype ").append(kernels::name(dtype));
      flags.append(" --op ").append(kernels::name(huddle_op(op)));
      const json report = bench(flags);
      EXPECT_EQ(report.at("op"), kernels::name(huddle_op(op)));
      EXPECT_EQ(report.at("results").at(0).at("type"), kernels::name(dtype));
      EXPECT_THAT(column(report, "wrong"), ElementsAre(0)) << flags;
    }
  }
}

TEST_F(HuddleBench, TimesABarrierInOneRowAndClaimsNoCheck) {
  const json report = bench("barrier -n 3 --nodes 3 --algorithm dissemination");
  EXPECT_THAT(column(report, "size"), ElementsAre(0));
  EXPECT_GT(report.at("results").at(0).at("time"), 0);
  EXPECT_TRUE(report.at("results").at(0).at("wrong").is_null());
  EXPECT_THAT(run_huddle("bench barrier -n 2").output, ContainsRegex("none( +[0-9.]+){3} +-\n$"));
}

TEST_F(HuddleBench, CountsOneWrongBitOfAnotherRankInEveryCallOfEachCollective) {
  for (const std::string& collective : kDataCollectives) {
    EXPECT_EQ(wrong_with_fault("flip", collective), 4) << collective;
  }
  EXPECT_EQ(wrong_with_fault("flip", "sendrecv"), 4);
}

TEST_F(HuddleBench, CatchesACallThatLeavesTheResultOfTheOneBefore) {
  for (const std::string& collective : kDataCollectives) {
    // Two calls are skipped, and each has at least 300 elements of output.
    EXPECT_GE(wrong_with_fault("stale", collective), 600) << collective;
  }
}

TEST_F(HuddleBench, CatchesBlocksInTheWrongOrder) {
  for (const std::string collective : {"allgather", "gather --root 2", "alltoall"}) {
    EXPECT_EQ(wrong_with_fault("swap", collective), 4 * 2 * 100) << collective;
  }
}

TEST_F(HuddleBench, CatchesAnInputThatWasWrittenTo) {
  EXPECT_EQ(wrong_with_fault("scribble", "reduce"), 4);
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
  expect_refusal("bench allgather -n 2 --algorithm tree", "must be one of: auto, ring, bruck");
  expect_refusal("bench sendrecv -n 2 --algorithm ring", "must be one of: auto");
  expect_refusal("bench allreduce -n 2 --algorithm bcube --base 1", "from 2 to 1024");
  expect_refusal("bench allreduce -n 2 --base 2", "only for --algorithm bcube");
  expect_refusal("bench allreduce -n 2 --root 0", "allreduce has no root");
  expect_refusal("bench gather -n 2 --root 2", "the last rank is 1");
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
