#include "tests/cli/fixture.h"

#include <unistd.h>

#include <gmock/gmock.h>

#include <cstdlib>
#include <sstream>

namespace huddle::cli {

Words split(const std::string& text, char separator) {
  Words words;
  std::istringstream stream(text);
  for (std::string word; std::getline(stream, word, separator);) words.push_back(word);
  return words;
}

void CommandTest::TearDown() { EXPECT_THAT(remains(), testing::IsEmpty()); }

void CommandTest::start(const Words& command) {
  Words words{"/bin/sh", "-c", R"(cd "$0" && exec "$@" >output 2>errors </dev/null)",
              working_.path()};
  words.insert(words.end(), command.begin(), command.end());
  process_.emplace(words, harness::Environment{{"TMPDIR", temporary_.path()}});
}

Outcome CommandTest::finish() { return {process_->wait(), read("output"), read("errors")}; }

Outcome CommandTest::run(const Words& command) {
  start(command);
  return finish();
}

Outcome CommandTest::run_huddle(const std::string& arguments) {
  Words words = split(arguments, ' ');
  words.insert(words.begin(), HUDDLE_COMMAND);
  return run(words);
}

void CommandTest::expect_refusal(const std::string& arguments, const std::string& reason) {
  SCOPED_TRACE(arguments);
  const Outcome outcome = run_huddle(arguments);
  EXPECT_EQ(outcome.code, 2);
  EXPECT_THAT(lines(outcome.errors), testing::ElementsAre(testing::HasSubstr(reason)));
  EXPECT_EQ(outcome.output, "");
}

std::string CommandTest::read(const std::string& name) const {
  return harness::read_file(working_ / name);
}

void CommandTest::await_file(const std::string& name) const {
  EXPECT_TRUE(harness::eventually([&] { return access((working_ / name).c_str(), F_OK) == 0; }))
      << name << " did not appear. " << read("errors");
}

std::map<pid_t, std::string> CommandTest::processes() const {
  std::map<pid_t, std::string> found;
  for (const std::string& entry : harness::list_directory("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.c_str(), nullptr, 10));
    if (pid == 0) continue;
    const std::string environment = harness::read_file("/proc/" + entry + "/environ");
    if (environment.find("TMPDIR=" + temporary_.path()) == std::string::npos) continue;
    found[pid] = harness::read_file("/proc/" + entry + "/cmdline");
  }
  return found;
}

Words CommandTest::remains() const {
  Words found = harness::list_directory(temporary_.path());
  for (const auto& [pid, command] : processes()) found.push_back(command);
  return found;
}

}  // namespace huddle::cli
