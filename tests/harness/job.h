// Ranks as real processes, on real daemons.
#pragma once

#include <gmock/gmock.h>

#include <atomic>
#include <deque>
#include <functional>
#include <string>
#include <vector>

#include <huddle/huddle.h>

#include "tests/harness/daemon.h"

#define EXPECT_OK(call) EXPECT_EQ((call), HUDDLE_OK) << huddle_last_error()
#define ASSERT_OK(call) ASSERT_EQ((call), HUDDLE_OK) << huddle_last_error()

namespace huddle::harness {

/// Checks a call's status, and the culprit and the words that it left on this thread.
void expect_failure(huddle_status got, huddle_status status, int culprit,
                    const std::string& pattern);

/// A counter that the test and its forks share, to wait for one another.
class Milestone {
 public:
  Milestone();
  Milestone(const Milestone&) = delete;
  ~Milestone();

  void reach() { ++*count_; }
  int count() const { return *count_; }
  /// Fails the test if it does not happen.
  void await(int times = 1) const;

 private:
  std::atomic<int>* count_;
};

/// What a rank's body is given.
struct Self {
  int rank = 0;
  int size = 0;
  /// Left when the body returns, unless the body has set this to null.
  huddle_group* group = nullptr;
};

/// The node of each rank.
using Placement = std::vector<int>;

Placement in_blocks(int ranks, int nodes);
Placement interleaved(int ranks, int nodes);

/// Some daemons.
class Nodes {
 public:
  explicit Nodes(int count, const std::vector<std::string>& arguments = {});
  Nodes(const Nodes&) = delete;
  ~Nodes();

  /// One more, with the arguments of Daemon's constructor.
  Daemon& add(const std::vector<std::string>& arguments = {},
              const std::vector<std::string>& launcher = {}) {
    return daemons_.emplace_back(arguments, launcher);
  }
  /// Stops them all.
  void clear() { daemons_.clear(); }
  Daemon& operator[](int node) { return daemons_.at(static_cast<std::size_t>(node)); }

 private:
  std::deque<Daemon> daemons_;
};

/// One process for each rank, with the environment that a launcher would give it.
class Job {
 public:
  using Body = std::function<void(Self&)>;
  enum class Start { kJoined, kUnjoined };

  Job(Nodes& nodes, const Placement& placement, const Body& body, Start start = Start::kJoined);
  Job(const Job&) = delete;
  /// Calls `finish`.
  ~Job();

  Process& operator[](int rank) { return ranks_.at(static_cast<std::size_t>(rank)); }
  const std::string& store() const { return store_.path(); }
  /// Ends a rank with SIGKILL, which is then no failure.
  void kill(int rank);
  /// Expects every other rank to exit with 0.
  void finish();

 private:
  TempDir store_;
  std::deque<Process> ranks_;
  std::vector<bool> settled_;
};

/// Runs a job to its end, on daemons of its own.
void run(const Placement& placement, const Job::Body& body, Job::Start start = Job::Start::kJoined);

}  // namespace huddle::harness
