#include <fstream>

#include "tests/harness/tensor.h"

namespace huddle::harness {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

constexpr const char* kSample = SOURCE_DIR "/tests/compatibility/format-1.toml";

std::string check(const std::string& text, int code) {
  const TempDir directory;
  std::ofstream(directory / "huddle.toml") << text;
  Process daemon({huddled_path(), "--check-config", "--config", directory / "huddle.toml"});
  EXPECT_EQ(daemon.wait(), code) << text;
  return daemon.output();
}

TEST(Config, FormatOneIsReadWholeHoweverItWasSaved) {
  const std::string sample = read_file(kSample);
  const std::string understood = check(sample, 0);
  for (const char* line :
       {"metrics = 'off'", "max_bytes = 65536", "max_nodes = 8", "base = 3", "algorithm = 'ring'",
        "peer_timeout = '2.5 s'", "stop_timeout = '7 s'", "memory = 536870912", "groups = 100",
        "calls = 5000", "connections = 200", "[users.root]", "weight = 6"}) {
    EXPECT_THAT(understood, HasSubstr(line));
  }
  EXPECT_EQ(check(understood, 0), understood);

  std::string from_windows = "\xef\xbb\xbf";
  for (const char c : sample) from_windows += c == '\n' ? std::string("\r\n") : std::string(1, c);
  EXPECT_EQ(check(from_windows, 0), understood);
  for (const char* size :
       {"65536", "\"64K\"", "\"64 kb\"", "\"65536 B\"", "\"0.0625M\"", "\"64\u00a0KiB\""}) {
    EXPECT_EQ(check(std::string(sample).replace(sample.find("\"64 KiB\""), 8, size), 0),
              understood);
  }
}

TEST(Config, TheDefaultFileShowsTheDefaultsAndEachOfItsExamplesIsValid) {
  std::string file = read_file(SOURCE_DIR "/systemd/huddled.toml");
  const std::string defaults = check("", 0);
  EXPECT_EQ(check(file, 0), defaults);
  for (std::size_t at = 0; (at = file.find("\n#", at)) != std::string::npos; ++at) {
    if (file[at + 2] > ' ' && file.compare(at + 2, 11, "cluster_key") != 0) file.erase(at + 1, 1);
  }
  EXPECT_THAT(check(file, 0), HasSubstr("recursive_doubling"));
  EXPECT_EQ(check(file.substr(0, file.find("[quotas]")), 0), defaults);
}

TEST(Config, TheTransportAndItsThreadsAreReadBack) {
  const std::string understood = check("transport = 'TCP'\nio_threads = 3", 0);
  EXPECT_THAT(understood, HasSubstr("transport = 'tcp'"));
  EXPECT_THAT(understood, HasSubstr("io_threads = 3"));
  EXPECT_EQ(check(understood, 0), understood);
}

TEST(Config, AMistakeGetsItsLineAndWhatWouldBeRight) {
  const std::string rule = "[[rules]]\ncollective = 'broadcast'\n";
  const std::pair<std::string, const char*> mistakes[] = {
      {"\nlisten = ", "huddle.toml:2: "},
      {"lisen = ':1'", ":1: \"lisen\": there is no such key here; the keys are .*listen"},
      {"Log-Level = 'info'", ":1: .*did you mean log_level\\?"},
      {"log_level = 'dbug'",
       ":1: log_level: .* is not debug, info, warn or error; did you mean debug"},
      {"metrics = false", ":1: metrics: .* such as .* or \"off\""},
      {"listen = ':29601'\nmetrics = ':29602'", ":2: metrics: listen takes both port 29601 and"},
      {"[quotas]\nmemory = 512", ":2: memory: .* as in \"512 MiB\""},
      {"[users.john.doe]", ":1: .*needs quotes: .users.\"john.doe\""},
      {"\r\nlisten = :29600\r\n", ":2: .*; try: listen = \":29600\""},
      {"[quotas]\nmemory = 512M # ample", ":2: .*; try: memory = \"512M\""},
      {"stop_timeout: 5", ":1: .*; try: stop_timeout = 5"},
      {"format = 1\nformat = 1", ":2: .*; give it only once"},
      {"[quotas]\nlisten = ':1'", ":2: .*; move it above the first"},
      {"memory = '1G'", ":1: .*; put it under \\[quotas\\]"},
      {"listen = 29600", ":1: listen: this must be text in quotes"},
      {"format = 2", ":1: format: this huddled reads only format 1"},
      {"peer_timeout = 0.2", ":1: peer_timeout: .* is not from 1 to 86400 seconds"},
      {"peer_timeout = 'soon'", ":1: peer_timeout: \"soon\" is not a time such as"},
      {"cluster_key = ''", ":1: cluster_key: this must be a file's path"},
      {"cluster_key = 'absent.key'", ":1: cluster_key: cannot read /tmp/huddle-test-.*/absent.key"},
      {"transport = 'fabrik'", ":1: transport: .* is not auto, tcp or fabric; did you mean fabric"},
      {"io_threads = 65", ":1: io_threads: .* from 0 to 64"},
      {"io_threads = 'many'", ":1: io_threads: \"many\" is not \"auto\" or a number"},
      {"quotas = 5", ":1: quotas: this must be a table"},
      {"[quotas]\ngroups = -1", ":2: groups: this must be a whole number from 0"},
      {"[users.no-such-user]", ":1: users.\"no-such-user\": this machine has no such user"},
      {"[users.0]\n[users.root]", "this is the same user as"},
      {"[users.root]\nweight = 0", ":2: weight: this must be a whole number from 1 to 1000"},
      {"[rules]", ":1: rules: start each rule with"},
      {rule, ":1: rules: a rule needs both"},
      {rule + "algorithm = 'ring'",
       ":3: algorithm: broadcast takes auto, tree or chain, not \"ring\""},
      {rule + "algorithm = 'tree'\nbase = 2", ":4: base: only bcube"},
      {rule + "algorithm = 'tree'\nmax_bytes = '1,5M'", ":4: max_bytes: \"1,5M\" is not a size"},
  };
  for (const auto& [text, words] : mistakes) EXPECT_THAT(check(text, 1), ContainsRegex(words));

  Process missing({huddled_path(), "--config", "/dev/null/none"});
  EXPECT_EQ(missing.wait(), 1);
  EXPECT_THAT(missing.output(), HasSubstr("cannot read /dev/null/none"));
}

TEST(Config, AGroupFollowsTheRulesOfRankZerosNodeUnlessACallOverridesThem) {
  Nodes nodes(1, {"--config", kSample});
  nodes.add();
  const auto body = [](Self& self) {
    expect_working_sum(self, 16'384);
    expect_working_sum(self, 16'385);
    huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
    options.algorithm = HUDDLE_ALGORITHM_HALVING_DOUBLING;
    EXPECT_OK(sum_in_place(self.group, Words(Memory::kPrivate, 10), &options));
  };
  Job(nodes, {0, 1}, body).finish();
  Job(nodes, {1, 0}, body).finish();

  for (const int node : {0, 1}) {
    const auto calls_by = [&](const std::string& algorithm) {
      return nodes[node].metric("huddle_operation_duration_seconds_count",
                                {"algorithm=\"" + algorithm + "\""});
    };
    EXPECT_EQ(calls_by("bcube"), 1);
    EXPECT_EQ(calls_by("ring"), 1);
    EXPECT_EQ(calls_by("recursive_doubling"), 2);
    EXPECT_EQ(calls_by("halving_doubling"), 2);
  }
}

}  // namespace
}  // namespace huddle::harness
