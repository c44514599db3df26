#include "tests/harness/namespaces.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sched.h>

#include "tests/harness/process.h"

namespace huddle::harness {
namespace {

void expect_success(const std::vector<std::string>& command) {
  Process process(command);
  EXPECT_EQ(process.wait(), 0) << command.back() << ": " << process.output();
}

}  // namespace

bool Namespaces::are_possible() {
  const std::string name = concat("huddle-test-", getpid());
  return Process(
             {"sh", "-c",
              concat("ip netns add ", name, " || exit 1; ip netns exec ", name,
                     " nft add table inet probe; code=$?; ip netns delete ", name, "; exit $code")})
             .wait() == 0;
}

Namespaces::Namespaces(int count) {
  for (int i = 0; i <= count; ++i) {
    names_.push_back(concat("huddle-test-", getpid(), "-", i));
    expect_success({"ip", "netns", "add", names_.back()});
  }
  run(count, "ip link add hub up type bridge");
  for (int i = 0; i < count; ++i) {
    run(count,
        concat("ip link add port", i, " up master hub type veth peer name eth0 netns ", name(i)));
    run(i, "ip link set lo up && ip link set eth0 up");
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): a test that cannot clean up should end loudly.
Namespaces::~Namespaces() {
  for (const std::string& it : names_) expect_success({"ip", "netns", "delete", it});
}

std::vector<std::string> Namespaces::inside(int which) const {
  return {"ip", "netns", "exec", name(which)};
}

void Namespaces::enter(int which) const {
  const std::string path = "/run/netns/" + name(which);
  const Descriptor space(::open(path.c_str(), O_RDONLY | O_CLOEXEC), "cannot open " + path);
  if (setns(space.get(), CLONE_NEWNET) != 0) throw system_error("cannot enter " + path);
}

Descriptor Namespaces::tap() {
  return {::socket(AF_PACKET, SOCK_RAW | SOCK_NONBLOCK, htons(ETH_P_ALL)), "cannot open a tap"};
}

void Namespaces::run(int which, const std::string& command) const {
  std::vector<std::string> words = inside(which);
  words.insert(words.end(), {"sh", "-c", command});
  expect_success(words);
}

void Namespaces::drop(int which, const std::string& match, const std::string& action) const {
  // Packets are dropped where they arrive, because a firewall on the sender would make its send
  // fail, which a real partition does not.
  for (int i = 0; i + 1 < static_cast<int>(names_.size()); ++i) {
    run(i, concat("nft 'add table inet cut; add chain inet cut in { type filter hook input "
                  "priority 0; }; "
                  "add rule inet cut in iifname eth0 ",
                  i == which ? "" : "ip saddr " + address(which), " ", match, " ", action, "'"));
  }
}

void Namespaces::heal() const {
  for (int i = 0; i + 1 < static_cast<int>(names_.size()); ++i) run(i, "nft flush ruleset");
}

std::string Namespaces::address(int which) { return concat("10.77.0.", which + 1); }

}  // namespace huddle::harness
