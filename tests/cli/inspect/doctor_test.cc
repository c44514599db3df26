#include "tests/harness/inspect.h"

namespace huddle::harness {
namespace {

TEST(Doctor, PassesASoundDaemonAndSaysHowToSpanMachines) {
  const Daemon daemon;
  const std::string text = command(daemon, {"doctor"});
  for (const char* topic : {"socket", "versions", "peers"}) {
    EXPECT_THAT(text, HasSubstr(concat("ok    ", topic)));
  }
  EXPECT_THAT(text, ContainsRegex("warn  address [^\n]*loopback[^\n]*\n *-> [^\n]*listen = "));
  EXPECT_THAT(text, HasSubstr(" cuda "));
}

TEST(Doctor, NamesADeadSocket) {
  Daemon daemon;
  daemon.end_with(SIGKILL);
  EXPECT_THAT(command(daemon, {"doctor"}, 1),
              ContainsRegex("FAIL  socket .* no daemon listens at .*-> Start"));
}

TEST(Doctor, NamesLimitsThatAreNearOrReached) {
  const PrivateFile config("[quotas]\ngroups = 1");
  Nodes nodes(0);
  nodes.add({"--config", config.path()}, {"prlimit", "--nofile=512"});
  const std::string text = command(nodes[0], {"doctor"});
  EXPECT_THAT(text, ContainsRegex("warn  limits +the daemon may open 512 .*LimitNOFILE"));
  EXPECT_THAT(text, ContainsRegex("warn  limits [^\n]*for groups\n *-> Raise quotas.groups"));
  EXPECT_TRUE(eventually([&] { return nodes[0].metric("huddle_groups") == 0; }));
  Job(nodes, {0}, [&](Self&) {
    EXPECT_THAT(command(nodes[0], {"doctor"}, 1), ContainsRegex("FAIL  limits .*quotas.groups"));
  }).finish();
}

TEST(Doctor, StartsAPrivateDaemonAndNamesAnInterfaceThatIsNotThere) {
  if (access("/run/huddle/huddled.sock", F_OK) == 0) {
    GTEST_SKIP() << "it would use this machine's Huddle service";
  }
  const TempDir directory;
  Process doctor(
      {command_path(), "doctor"},
      {{"TMPDIR", directory.path()}, {"HUDDLE_SOCKET", ""}, {"HUDDLE_IFNAME", "absent0"}});
  EXPECT_EQ(doctor.wait(), 1);
  EXPECT_THAT(doctor.output(), HasSubstr("a job ran on a private daemon"));
  EXPECT_THAT(doctor.output(), ContainsRegex("FAIL  address [^\n]*\"absent0\"[^\n]* lo "));
  EXPECT_TRUE(eventually([&] { return list_directory(directory.path()).empty(); }));
}

TEST(Doctor, TriesBothPortsOfAPeer) {
  Nodes nodes(2);
  const std::string peer = concat("127.0.0.1:", nodes[1].control_port());
  EXPECT_THAT(command(nodes[0], {"doctor", "--peer", peer}),
              ContainsRegex("ok    peers +ports .* take"));
  nodes[1].end_with(SIGTERM);
  EXPECT_THAT(command(nodes[0], {"doctor", "--peer", peer}, 1),
              ContainsRegex("FAIL  peers .*refused.*firewall"));
  EXPECT_THAT(command(nodes[0], {"doctor", "--peer", "nowhere"}, 2),
              HasSubstr("must be ADDR:PORT"));
}

}  // namespace
}  // namespace huddle::harness
