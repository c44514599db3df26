#pragma once

#include <sys/types.h>

#include <gtest/gtest.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/harness/process.h"
#include "tests/harness/temp_dir.h"

namespace huddle::cli {

using Words = std::vector<std::string>;

struct Outcome {
  int code = 0;
  std::string output;
  std::string errors;
};

Words split(const std::string& text, char separator);
inline Words lines(const std::string& text) { return split(text, '\n'); }

/// Runs commands one at a time, in a working directory and with a TMPDIR of their own. What a
/// command prints goes to the files "output" and "errors" in that directory. After each test, the
/// fixture checks that no process or temporary file is left.
class CommandTest : public testing::Test {
 protected:
  void TearDown() override;

  void start(const Words& command);
  void signal(int number) { process_->signal(number); }
  Outcome finish();
  Outcome run(const Words& command);
  /// Runs `huddle` with arguments that are separated by spaces.
  Outcome run_huddle(const std::string& arguments);
  /// Expects status 2 and one line on stderr, which holds `reason`.
  void expect_refusal(const std::string& arguments, const std::string& reason);

  std::string read(const std::string& name) const;
  void await_file(const std::string& name) const;
  const std::string& temporary_directory() const { return temporary_.path(); }

  /// The command lines of the living processes that descend from this test's commands.
  std::map<pid_t, std::string> processes() const;
  /// What the commands have left behind: their living processes, and the files in TMPDIR.
  Words remains() const;

 private:
  harness::TempDir working_;
  harness::TempDir temporary_;
  std::optional<harness::Process> process_;
};

}  // namespace huddle::cli
