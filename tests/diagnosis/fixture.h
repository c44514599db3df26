// Jobs of several groups, and ways to ask about them.
#pragma once

#include <fcntl.h>

#include <regex>

#include "tests/harness/inspect.h"

namespace huddle::harness {

/// Four ranks on one node, and on three.
inline const auto kOneNodeAndThree = testing::Values(Placement{0, 0, 0, 0}, Placement{0, 1, 1, 2});

/// Joins a group of these global ranks, which must include this one.
inline huddle_group* join_part(const Self& self, const std::vector<int>& members,
                               const char* name) {
  huddle_join_options options = options_to_join(self, members);
  options.name = name;
  huddle_group* group = nullptr;
  EXPECT_OK(huddle_join(&options, &group));
  return group;
}

inline huddle_status sum_one(huddle_group* group, const huddle_call_options* options = nullptr) {
  int word = 1;
  return huddle_allreduce(group, &word, &word, 1, HUDDLE_INT32, HUDDLE_SUM, options, nullptr);
}
inline huddle_status send_one(huddle_group* group, int to) {
  const int word = 1;
  return huddle_send(group, &word, 1, HUDDLE_INT32, to, 7, nullptr, nullptr);
}
inline huddle_status receive_one(huddle_group* group, int from,
                                 const huddle_call_options* options = nullptr) {
  int word = 0;
  return huddle_recv(group, &word, 1, HUDDLE_INT32, from, 7, nullptr, options, nullptr);
}

/// A rank's two groups in a 2x2 mesh. Ranks 2 and 3 share a "mesh_tp", and 1 and 3 a "mesh_dp".
struct Mesh {
  explicit Mesh(const Self& self)
      : tp(join_part(self, {self.rank & 2, self.rank | 1}, "mesh_tp")),
        dp(join_part(self, {self.rank & 1, self.rank | 2}, "mesh_dp")) {}
  Mesh(const Mesh&) = delete;
  ~Mesh() {
    huddle_leave(tp);
    huddle_leave(dp);
  }

  huddle_status step() const {
    const huddle_status status = sum_one(tp);
    return status != HUDDLE_OK ? status : sum_one(dp);
  }
  void steps(int count) const {
    for (int i = 0; i < count; ++i) ASSERT_OK(step());
  }

  huddle_group* tp;
  huddle_group* dp;
};

/// Sets a variable in the test's own process, so that its daemons, ranks and commands all have it.
class Variable {
 public:
  Variable(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) before_ = old;
    setenv(name, value.c_str(), 1);
  }
  Variable(const Variable&) = delete;
  ~Variable() { before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> before_;
};

/// The job's name is "train.py", and its records go to a folder of the test's own.
class DiagnosisTest : public testing::TestWithParam<Placement> {
 protected:
  int node_count() const { return GetParam().back() + 1; }

  /// A rank calls this, so that `printed` has what it prints.
  void capture_errors() const {
    const Descriptor file(open((folder_ / "errors").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600),
                          "cannot open a file");
    dup2(file.get(), STDERR_FILENO);
  }
  std::string printed() const { return read_file(folder_ / "errors"); }
  std::string records_folder() const { return folder_ / "huddle/jobs"; }
  std::vector<std::string> records() const {
    std::vector<std::string> paths;
    for (const std::string& name : list_directory(records_folder())) {
      if (name.ends_with(".json")) paths.push_back(records_folder() + "/" + name);
    }
    return paths;
  }

  const TempDir folder_;

 private:
  const Variable state_home_{"XDG_STATE_HOME", folder_.path()};
  const Variable job_{"HUDDLE_JOB", "train.py"};
};

inline bool matches(const std::string& text, const std::string& pattern) {
  return testing::Value(text, ContainsRegex(pattern));
}

inline std::ptrdiff_t occurrences(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return std::distance(std::sregex_iterator(text.begin(), text.end(), expression), {});
}

/// A pattern for "rank 3 (pid 77 on node-b)".
inline std::string named(Job& job, int rank) {
  return concat("rank ", rank, " \\(pid ", job[rank].pid(), " on [^)]+\\)");
}

/// Waits until `huddle status` matches the pattern, and returns its output.
inline std::string await_status(const Daemon& daemon, const std::string& pattern) {
  std::string text;
  EXPECT_TRUE(eventually([&] { return matches(text = command(daemon, {"status"}), pattern); }))
      << pattern << " is not in:\n"
      << text;
  return text;
}

}  // namespace huddle::harness
