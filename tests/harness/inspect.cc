#include "tests/harness/inspect.h"

#include <filesystem>

namespace huddle::harness {

std::string command_path() {
  return std::filesystem::path(huddled_path()).replace_filename("huddle");
}

std::string command(const Daemon& daemon, std::vector<std::string> arguments, int code) {
  arguments.insert(arguments.begin(), command_path());
  Process process(arguments, {{"HUDDLE_SOCKET", daemon.socket()}});
  EXPECT_EQ(process.wait(), code) << process.output();
  return process.output();
}

Json status_of(const Daemon& daemon) {
  return Json::parse(command(daemon, {"status", "--json"})).at("daemons").at(0);
}

}  // namespace huddle::harness
