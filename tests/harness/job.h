// Runs a test's ranks as real processes, on real daemons.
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

/// Checks a call's status, and the culprit and the message that it left on this thread. `pattern`
/// is a regular expression that must occur in the message.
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
  /// Waits until the milestone has been reached so many times. Fails the test if that takes too
  /// long.
  void await(int times = 1) const;

 private:
  std::atomic<int>* count_;
};

/// What a rank's body is given.
struct Self {
  int rank = 0;
  int size = 0;
  /// The harness leaves this group when the body returns, unless the body has set this to null.
  huddle_group* group = nullptr;
};

/// The node of each rank.
using Placement = std::vector<int>;

/// Gives each node a run of consecutive ranks, as in {0, 0, 1, 1}.
Placement in_blocks(int ranks, int nodes);
/// Deals the ranks out to the nodes in turn, as in {0, 1, 0, 1}.
Placement interleaved(int ranks, int nodes);

/// The nodes of a test. Each is a daemon on this machine.
class Nodes {
 public:
  explicit Nodes(int count, const std::vector<std::string>& arguments = {});
  Nodes(const Nodes&) = delete;
  ~Nodes();

  /// Starts one more daemon. The parameters are those of Daemon's constructor.
  Daemon& add(const std::vector<std::string>& arguments = {},
              const std::vector<std::string>& launcher = {}) {
    return daemons_.emplace_back(arguments, launcher);
  }
  /// Stops all of the daemons.
  void clear() { daemons_.clear(); }
  Daemon& operator[](int node) { return daemons_.at(static_cast<std::size_t>(node)); }

 private:
  std::deque<Daemon> daemons_;
};

/// Forks one process for each rank, with the environment that a launcher would give it. Each joins
/// the group, unless `start` says otherwise, and then runs `body`.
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
  /// Ends a rank with SIGKILL. `finish` does not count that as a failure.
  void kill(int rank);
  /// Waits for every rank that was not killed, and expects it to exit with 0.
  void finish();

 private:
  TempDir store_;
  std::deque<Process> ranks_;
  /// Whether each rank's exit has been checked already.
  std::vector<bool> settled_;
};

/// Runs a job to its end, on daemons of its own.
void run(const Placement& placement, const Job::Body& body, Job::Start start = Job::Start::kJoined);

}  // namespace huddle::harness
