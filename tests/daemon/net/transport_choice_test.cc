// Which transport a daemon takes, and what it says when it cannot take libfabric. An empty folder
// in /sys stands in for an RDMA device. scripts/test-integration rdma has a real one.
#include "tests/daemon/net/fixture.h"

namespace huddle::harness {
namespace {

class ChoiceOfTransport : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_OR_SKIP(Process(with_device({"true"})).wait() == 0, "root, to make a mount namespace");
    // The loader stops at this file, as if the machine had no library that it can use.
    const std::ofstream empty(libraries_ / "libfabric.so.1");
  }

  static Arguments with_device(const Arguments& more = {}) {
    const char* script = "mount -t tmpfs none /sys/class && mkdir -p /sys/class/infiniband/hca0";
    Arguments words{"unshare", "--mount", "sh", "-c", concat(script, " && exec \"$@\""), "-"};
    words.insert(words.end(), more.begin(), more.end());
    return words;
  }
  Arguments without_library() const { return {"env", "LD_LIBRARY_PATH=" + libraries_.path()}; }
  static Arguments with_little_lockable_memory() {
    return {"setpriv", "--bounding-set=-ipc_lock", "prlimit", "--memlock=65536"};
  }

  /// With `auto`, a job runs over TCP and both commands give the reason. With `fabric`, the daemon
  /// gives it and does not start.
  static void expect_fault(const Arguments& arguments, const Arguments& launcher,
                           const std::string& reason) {
    Nodes nodes(0);
    for (int node = 0; node < 2; ++node) nodes.add(arguments, with_device(launcher));
    Job(nodes, {0, 1}, [&](Self& self) {
      expect_working_sum(self);
      EXPECT_EQ(paths_of(nodes[self.rank]).at(0).at("transport"), "tcp");
    }).finish();
    const std::string words = "TCP despite an RDMA device, because " + reason;
    EXPECT_THAT(command(nodes[0], {"doctor"}), ContainsRegex("warn  network [^\n]*" + words));
    EXPECT_THAT(command(nodes[0], {"status"}), ContainsRegex("transport: " + words));
    EXPECT_THAT(status_of(nodes[0]).at("transport").at("fault"), ContainsRegex(reason));

    const TempDir directory;
    Arguments strict = with_device(launcher);
    strict.insert(strict.end(), {huddled_path(), "--socket", directory / "socket", "--listen",
                                 "127.0.0.1:0", "--metrics", "off", "--transport", "fabric"});
    strict.insert(strict.end(), arguments.begin(), arguments.end());
    Process daemon(strict);
    EXPECT_EQ(daemon.wait(), 1);
    EXPECT_THAT(daemon.output(), ContainsRegex("the transport is set to fabric, but " + reason));
  }

  TempDir libraries_;
};

TEST_F(ChoiceOfTransport, AMissingLibraryIsNamed) {
  expect_fault({}, without_library(), "libfabric cannot be loaded: [^\n]*libfabric.so.1");
}

TEST_F(ChoiceOfTransport, TooLittleLockableMemoryIsNamed) {
  expect_fault({}, with_little_lockable_memory(), "RDMA needs 256 MiB [^\n]* only 64 KiB");
}

TEST_F(ChoiceOfTransport, AClusterKeyIsNeverGivenUp) {
  const PrivateFile key("0123456789abcdef0123456789abcdef");
  expect_fault({"--cluster-key", key.path()}, {}, "libfabric cannot encrypt");
}

TEST_F(ChoiceOfTransport, AMachineWithNoDeviceNeverLoadsTheLibrary) {
  if (!list_directory("/sys/class/infiniband").empty()) GTEST_SKIP() << "this machine has a device";
  const Daemon daemon;
  EXPECT_THAT(command(daemon, {"doctor"}), ContainsRegex("ok    network [^\n]*no RDMA device"));
  EXPECT_THAT(read_file(concat("/proc/", daemon.pid(), "/maps")), Not(HasSubstr("libfabric")));
}

TEST_F(ChoiceOfTransport, AJobThatAsksForFabricFailsOnADaemonWithoutIt) {
  Nodes nodes(2, {"--transport", "tcp"});
  const auto body = [&](Self& self) {
    setenv("HUDDLE_TRANSPORT", "fabric", /*overwrite=*/1);
    EXPECT_EQ(huddle_join(nullptr, &self.group), HUDDLE_ERROR_MISMATCH);
    EXPECT_THAT(huddle_last_error(), HasSubstr("Start it with --transport fabric"));
    EXPECT_THAT(command(nodes[0], {"doctor"}, 1), ContainsRegex("FAIL  network +HUDDLE_TRANSPORT"));
  };
  Job(nodes, {0, 1}, body, Job::Start::kUnjoined).finish();
}

TEST_F(ChoiceOfTransport, ANodeThatNeedsFabricSharesNoGroupWithOneThatLacksIt) {
  Nodes nodes(1, {"--transport", "fabric"});
  nodes.add({"--transport", "tcp"});
  const auto body = [](Self& self) {
    EXPECT_EQ(huddle_join(nullptr, &self.group), HUDDLE_ERROR_MISMATCH);
    EXPECT_THAT(huddle_last_error(), HasSubstr("fabric"));
  };
  Job(nodes, {0, 1}, body, Job::Start::kUnjoined).finish();
}

TEST_F(ChoiceOfTransport, AMisspeltVariableFailsTheJoin) {
  Nodes nodes(1);
  const auto body = [](Self& self) {
    setenv("HUDDLE_TRANSPORT", "rdma", /*overwrite=*/1);
    EXPECT_EQ(huddle_join(nullptr, &self.group), HUDDLE_ERROR_ARGUMENT);
    EXPECT_THAT(huddle_last_error(), ContainsRegex("HUDDLE_TRANSPORT.*auto, tcp or fabric"));
  };
  Job(nodes, {0}, body, Job::Start::kUnjoined).finish();
}

}  // namespace
}  // namespace huddle::harness
