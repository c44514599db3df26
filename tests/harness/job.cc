#include "tests/harness/job.h"

#include <sys/mman.h>

#include <algorithm>
#include <csignal>

namespace huddle::harness {

void expect_failure(huddle_status got, huddle_status status, int culprit,
                    const std::string& pattern) {
  EXPECT_STREQ(huddle_status_name(got), huddle_status_name(status)) << huddle_last_error();
  EXPECT_EQ(huddle_last_culprit(), culprit) << huddle_last_error();
  EXPECT_THAT(huddle_last_error(), testing::ContainsRegex(pattern));
}

Milestone::Milestone()
    : count_(static_cast<std::atomic<int>*>(mmap(nullptr, sizeof *count_, PROT_READ | PROT_WRITE,
                                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0))) {}

Milestone::~Milestone() { munmap(count_, sizeof *count_); }

void Milestone::await(int times) const {
  EXPECT_TRUE(eventually([&] { return count() >= times; }))
      << "a milestone was reached " << count() << " times of " << times;
}

Placement in_blocks(int ranks, int nodes) {
  Placement placement = interleaved(ranks, nodes);
  std::sort(placement.begin(), placement.end());
  return placement;
}

Placement interleaved(int ranks, int nodes) {
  Placement placement(static_cast<std::size_t>(ranks));
  for (int rank = 0; rank < ranks; ++rank) placement[static_cast<std::size_t>(rank)] = rank % nodes;
  return placement;
}

Nodes::Nodes(int count, const std::vector<std::string>& arguments) {
  for (int node = 0; node < count; ++node) daemons_.emplace_back(arguments);
}

// Each daemon takes a moment to stop, so all are asked before any is waited for.
Nodes::~Nodes() {
  for (Daemon& daemon : daemons_) daemon.ask_to_stop();
}

Job::Job(Nodes& nodes, const Placement& placement, const Body& body, Start start)
    : settled_(placement.size()) {
  const int size = static_cast<int>(placement.size());
  for (int rank = 0; rank < size; ++rank) {
    const auto main = [&] {
      Self self{rank, size};
      if (start == Start::kJoined) {
        ASSERT_OK(huddle_join(nullptr, &self.group));
      }
      body(self);
      if (self.group != nullptr) {
        EXPECT_OK(huddle_leave(self.group));
      }
    };
    ranks_.emplace_back(main, Environment{
                                  {"RANK", concat(rank)},
                                  {"WORLD_SIZE", concat(size)},
                                  {"HUDDLE_STORE", "file://" + store()},
                                  {"HUDDLE_SOCKET", nodes[placement[ranks_.size()]].socket()},
                              });
  }
}

Job::~Job() { finish(); }

void Job::kill(int rank) {
  settled_.at(static_cast<std::size_t>(rank)) = true;
  (*this)[rank].signal(SIGKILL);
  EXPECT_EQ((*this)[rank].wait(), 128 + SIGKILL);
}

void Job::finish() {
  const Time deadline = Clock::now() + 4 * kWaitTimeout;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (settled_[rank]) continue;
    settled_[rank] = true;
    EXPECT_EQ(ranks_[rank].wait(deadline - Clock::now()), 0) << "rank " << rank;
  }
}

void run(const Placement& placement, const Job::Body& body, Job::Start start) {
  Nodes nodes(*std::max_element(placement.begin(), placement.end()) + 1);
  Job(nodes, placement, body, start).finish();
}

}  // namespace huddle::harness
