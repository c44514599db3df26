#pragma once

#include "tests/harness/faults.h"
#include "tests/harness/namespaces.h"
#include "tests/harness/skip.h"

namespace huddle::harness {

/// A fixture whose nodes are in network namespaces of their own, as if on separate machines.
class Network : public testing::Test {
 protected:
  void SetUp() override {
    REQUIRE_OR_SKIP(Namespaces::are_possible(), "root, ip and nft, to make network namespaces");
  }

  void make_machines(int count, bool with_addresses = true) {
    machines_.emplace(count);
    for (int i = 0; i < count && with_addresses; ++i) {
      machines_->run(i, concat("ip address add ", Namespaces::address(i), "/24 dev eth0"));
    }
  }
  void start_daemons(int count, const std::string& listen = ":29600") {
    for (int i = 0; i < count; ++i) {
      nodes_.add({"--listen", listen, "--peer-timeout", "3"}, machines_->inside(i));
    }
  }
  void expect_working_job(const Placement& placement) {
    Job(nodes_, placement, [](Self& self) { expect_working_sum(self, 300'000); }).finish();
  }
  void expect_refused_join(int culprit, const std::string& words) {
    const auto body = [&](Self& self) {
      const huddle_status status = huddle_join(nullptr, &self.group);
      expect_failure(status, HUDDLE_ERROR_DAEMON_LOST, culprit < 0 ? 1 - self.rank : culprit,
                     words);
    };
    Job(nodes_, {0, 1}, body, Job::Start::kUnjoined).finish();
  }

  std::optional<Namespaces> machines_;
  Nodes nodes_{0};
};

}  // namespace huddle::harness
