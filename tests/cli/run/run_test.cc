#include <signal.h>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "tests/cli/fixture.h"

namespace huddle::cli {
namespace {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;
using testing::StartsWith;
using testing::UnorderedElementsAre;

class HuddleRun : public CommandTest {
 protected:
  /// The command line `huddle run FLAGS -- sh -c SCRIPT`.
  static Words job(Words flags, const std::string& script) {
    flags.insert(flags.begin(), {HUDDLE_COMMAND, "run"});
    flags.insert(flags.end(), {"--", "sh", "-c", script});
    return flags;
  }

  /// Starts 2 ranks on 2 nodes, which run `prelude` and then wait for ever. Each has a child that
  /// is in a session of its own and ignores SIGTERM.
  void start_lasting_job(const std::string& prelude, const std::string& grace = "60") {
    start(job({"-n", "2", "--nodes", "2", "--grace", grace}, prelude + R"(
      setsid sh -c 'trap "" TERM; touch up-$RANK; exec sleep 600' &
      while :; do wait; done)"));
    await_file("up-0");
    await_file("up-1");
  }
};

TEST_F(HuddleRun, PlacesRanksOnNodesInBlocks) {
  const Outcome outcome = run(job({"-n", "5", "--nodes", "3"}, R"(
    test -S "$HUDDLE_SOCKET" || exit
    echo $RANK/$WORLD_SIZE $LOCAL_RANK/$LOCAL_WORLD_SIZE ${HUDDLE_SOCKET##*/})"));
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(outcome.errors, IsEmpty());
  EXPECT_THAT(
      lines(outcome.output),
      UnorderedElementsAre("0/5 0/2 node-0.sock", "1/5 1/2 node-0.sock", "2/5 0/2 node-1.sock",
                           "3/5 1/2 node-1.sock", "4/5 0/1 node-2.sock"));
}

TEST_F(HuddleRun, SetsTorchrunsVariables) {
  const Outcome outcome = run(job({"-n", "2", "--nodes", "2"}, R"(
    test "$MASTER_PORT" -gt 0 && test -n "$TORCHELASTIC_RUN_ID" && test "$OMP_NUM_THREADS" || exit
    echo $GROUP_RANK/$GROUP_WORLD_SIZE $ROLE_RANK/$ROLE_WORLD_SIZE $MASTER_ADDR)"));
  EXPECT_THAT(lines(outcome.output),
              UnorderedElementsAre("0/2 0/2 127.0.0.1", "1/2 1/2 127.0.0.1"));
}

TEST_F(HuddleRun, GivesAnEmptyStoreInAPrivateDirectory) {
  const Outcome outcome = run(job({"-n", "1"}, R"(
    store=${HUDDLE_STORE#file://}
    ls -A "$store" && stat -c %a "$store/.." && echo "$store")"));
  EXPECT_THAT(lines(outcome.output), ElementsAre("700", StartsWith(temporary_directory())));
}

TEST_F(HuddleRun, GivesItsDaemonsTheConfigurationThatItsRanksName) {
  const Outcome outcome = run({"sh", "-c", R"(
    umask 077
    echo 0123456789abcdef0123456789abcdef >key
    echo 'cluster_key = "key"' >huddled.toml
    HUDDLE_CONFIG=huddled.toml exec "$0" bench barrier -n 2 --nodes 2)",
                               HUDDLE_COMMAND});
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
}

TEST_F(HuddleRun, PassesArgumentsUntouched) {
  const std::string expected = "<-n><--><[a,b]><><two words><--help>";
  const Words program{"printf", "<%s>", "-n", "--", "[a,b]", "", "two words", "--help"};
  for (Words command :
       {Words{HUDDLE_COMMAND, "run", "-n", "1", "--"}, Words{HUDDLE_COMMAND, "run", "-n", "1"}}) {
    command.insert(command.end(), program.begin(), program.end());
    EXPECT_EQ(run(command).output, expected);
  }
}

TEST_F(HuddleRun, GivesItsInputToRankZeroOnly) {
  Words command = job({"-n", "2"}, R"(
    [ $RANK = 1 ] || until [ -e read ]; do sleep 0.01; done
    echo $RANK:$(cat); touch read)");
  command.insert(command.begin(), {"sh", "-c", R"(echo hello | "$@")", "sh"});
  EXPECT_THAT(lines(run(command).output), UnorderedElementsAre("0:hello", "1:"));
}

TEST_F(HuddleRun, WorksWhenTmpdirIsTooLongForASocket) {
  const Outcome outcome = run({"sh", "-c", R"(
    export TMPDIR=$PWD/$(printf %0120d 0) && mkdir "$TMPDIR" &&
    "$0" bench barrier -n 2)",
                               HUDDLE_COMMAND});
  EXPECT_EQ(outcome.code, 0) << outcome.errors;
}

TEST_F(HuddleRun, NamesTheRankThatFailedAndGivesItsStatus) {
  const Outcome outcome = run(job({"-n", "3"}, "[ $RANK != 1 ] || exit 7"));
  EXPECT_EQ(outcome.code, 7);
  EXPECT_THAT(lines(outcome.errors),
              ElementsAre(ContainsRegex(R"(rank 1 \(pid [0-9]+\) exited with status 7)")));
}

TEST_F(HuddleRun, LetsOtherRanksReportBeforeItEnds) {
  const Outcome outcome = run(job({"-n", "2", "--grace", "60"}, R"(
    [ $RANK = 0 ] || kill -KILL $$
    until grep -q SIGKILL errors; do sleep 0.01; done
    echo my own error; exit 1)"));
  EXPECT_EQ(outcome.code, 128 + SIGKILL);
  EXPECT_EQ(outcome.output, "my own error\n");
  EXPECT_THAT(outcome.errors, ContainsRegex("rank 1 .* was killed by SIGKILL\n.*rank 0 .* 1"));
}

TEST_F(HuddleRun, EndsRanksThatOutlastTheGraceEvenIfTheyIgnoreSigterm) {
  const Outcome outcome = run(job({"-n", "2", "--grace", "0"}, R"(
    [ $RANK = 0 ] || { trap "" TERM; touch deaf; exec sleep 600; }
    until [ -e deaf ]; do sleep 0.01; done
    exit 3)"));
  EXPECT_EQ(outcome.code, 3);
  EXPECT_THAT(outcome.errors, HasSubstr("ending rank 1"));
}

TEST_F(HuddleRun, EndsWhatSuccessfulRanksLeaveRunning) {
  const Outcome outcome = run(job({"-n", "2"}, "setsid sh -c 'sleep 600 & sleep 600' &"));
  EXPECT_EQ(outcome.code, 0);
  EXPECT_THAT(remains(), IsEmpty());
}

TEST_F(HuddleRun, ForwardsSignalsToEveryRank) {
  start_lasting_job(R"(trap 'touch usr1-$RANK' USR1; trap 'echo $RANK; exit 9' INT)");
  signal(SIGUSR1);
  await_file("usr1-0");
  await_file("usr1-1");
  signal(SIGINT);
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.code, 9);
  EXPECT_THAT(lines(outcome.output), UnorderedElementsAre("0", "1"));
}

TEST_F(HuddleRun, EndsOnSigtermEvenIfTheRanksIgnoreIt) {
  start_lasting_job("trap '' TERM", /*grace=*/"0");
  signal(SIGTERM);
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors, HasSubstr("ending ranks 0, 1"));
}

TEST_F(HuddleRun, LeavesNothingAfterItsOwnSigkill) {
  start_lasting_job("");
  // There are 2 processes of `huddle run`, 2 daemons, 2 ranks, their 2 children, and the directory.
  EXPECT_GE(remains().size(), 9);
  signal(SIGKILL);
  EXPECT_TRUE(harness::eventually([&] { return remains().empty(); }));
}

TEST_F(HuddleRun, LeavesNothingAfterItsSupervisorIsKilled) {
  start_lasting_job("echo $PPID >supervisor");
  kill(std::stoi(read("supervisor")), SIGKILL);
  EXPECT_EQ(finish().code, 128 + SIGKILL);
  EXPECT_THAT(remains(), IsEmpty());
}

TEST_F(HuddleRun, FailsWithTheLogOfADaemonThatDies) {
  start_lasting_job("", /*grace=*/"0");
  for (const auto& [pid, command] : processes()) {
    if (command.find("node-1.sock") != std::string::npos) kill(pid, SIGKILL);
  }
  const Outcome outcome = finish();
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.errors, ContainsRegex("daemon of node 1 .* SIGKILL.*ready: socket="));
}

TEST_F(HuddleRun, StartsNoRankAndQuotesADaemonThatCannotStart) {
  const Outcome outcome = run({"sh", "-c", R"(
    echo 'colour = "red"' >huddled.toml
    HUDDLE_CONFIG=huddled.toml exec "$0" run -n 1 -- echo ran)",
                               HUDDLE_COMMAND});
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.output, IsEmpty());
  EXPECT_THAT(outcome.errors, ContainsRegex("daemon of node 0 .* status 1.*colour.*no such key"));
}

TEST_F(HuddleRun, KeepsItsDaemonsNotifySocketFromItsRanks) {
  const std::string script = "echo ${NOTIFY_SOCKET-unset}";
  Words command = job({"-n", "1"}, script);
  command.insert(command.begin(), {"env", "-u", "NOTIFY_SOCKET"});
  EXPECT_EQ(run(command).output, "unset\n");
  command.insert(command.begin() + 3, "NOTIFY_SOCKET=" + temporary_directory() + "/own");
  EXPECT_EQ(run(command).output, temporary_directory() + "/own\n");
}

TEST_F(HuddleRun, ReportsAMissingProgramOnce) {
  const Outcome outcome = run({HUDDLE_COMMAND, "run", "-n", "4", "--", "./absent"});
  EXPECT_EQ(outcome.code, 127);
  EXPECT_EQ(outcome.errors, "huddle: cannot run ./absent: No such file or directory\n");
}

TEST_F(HuddleRun, GivesEachRankItsNodesMetrics) {
  const Outcome outcome = run(job({"-n", "3", "--nodes", "2", "--metrics", "127.0.0.1:0"}, R"(
    curl -sSf --noproxy '*' -o /dev/null "$HUDDLE_METRICS_URL" &&
    echo "$HUDDLE_METRICS_URL" >url-$RANK)"));
  ASSERT_EQ(outcome.code, 0) << outcome.errors;
  EXPECT_THAT(read("url-0"), ContainsRegex("^http://127.0.0.1:[1-9][0-9]*/metrics"));
  EXPECT_EQ(read("url-0"), read("url-1"));
  EXPECT_NE(read("url-0"), read("url-2"));
}

TEST_F(HuddleRun, ServesNoMetricsUnlessAsked) {
  const Outcome outcome =
      run({"env", "HUDDLE_METRICS_URL=inherited", HUDDLE_COMMAND, "run", "-n", "1", "--", "env"});
  EXPECT_THAT(outcome.output, HasSubstr("HUDDLE_SOCKET="));
  EXPECT_THAT(outcome.output, Not(HasSubstr("HUDDLE_METRICS_URL")));
}

TEST_F(HuddleRun, StartsNoRankIfANodesMetricsPortIsTaken) {
  // The inner job's node 1 is given the port that the outer job's daemon holds.
  Words command = job({"-n", "1", "--metrics", "127.0.0.1:0"}, R"(
    port=${HUDDLE_METRICS_URL##*:}
    "$0" run -n 2 --nodes 2 --metrics 127.0.0.1:$((${port%/*} - 1)) -- echo ran)");
  command.emplace_back(HUDDLE_COMMAND);
  const Outcome outcome = run(command);
  EXPECT_EQ(outcome.code, 1);
  EXPECT_THAT(outcome.output, IsEmpty());
  EXPECT_THAT(outcome.errors, ContainsRegex("the daemon of node .* exited with status"));
}

TEST_F(HuddleRun, ExplainsMistakesOnItsCommandLine) {
  expect_refusal("run -- true", "--ranks is required");
  expect_refusal("run -n 0 -- true", "-n is \"0\"");
  expect_refusal("run -n 2", "no program");
  expect_refusal("run -n 2 --node 2 -- true", "no option --node");
  expect_refusal("run -n 2 --nodes 3 -- true", "every node needs a rank");
  expect_refusal("run -n 1 --metrics 9000 -- true", "ADDR:PORT");
  expect_refusal("run -n 2 --nodes 2 --metrics 127.0.0.1:65535 -- true", "needs 2 ports");
}

}  // namespace
}  // namespace huddle::cli
