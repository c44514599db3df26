#include "tests/fuzz/fixture.h"

#include <algorithm>
#include <cstdio>

#include "tests/simulation/virtual_time.h"

namespace huddle::fuzz {
namespace {

using simulation::SimulatedMember;

constexpr std::size_t kBystandersMemory = 3;

/// The accounts are never destroyed, as in the daemon.
daemon::Account& account_of(uid_t user) {
  static auto* const accounts = [] {
    daemon::Quota quota;
    quota[daemon::Resource::kMemory] = 256 << 20;
    return new daemon::Accounts({quota});
  }();
  return accounts->of(user);
}

const std::shared_ptr<const shm::Mapping>& memory(std::size_t which) {
  static std::array<std::shared_ptr<const shm::Mapping>, kBystandersMemory + 2> all;
  if (!all[which]) {
    all[which] = std::make_shared<shm::Mapping>(shm::create_segment("fuzz", Fixture::kMemoryBytes));
  }
  return all[which];
}

void require(bool holds, const char* violation) {
  if (holds) return;
  std::fprintf(stderr, "%s\n", violation);
  std::abort();
}

}  // namespace

daemon::Account& Fixture::account() { return account_of(1); }

Fixture::Fixture(std::size_t node_of_third) {
  simulation::start_simulation(0);
  for (const int number : {0, 1}) nodes.emplace_back(network_, number);
  join(bystanders_, account_of(2), {0, 1}, kBystandersMemory);
  check_bystanders();
  join(members, account(), {0, 0, node_of_third}, 0);
}

void Fixture::join(std::deque<SimulatedMember>& joining, daemon::Account& payer,
                   const std::vector<std::size_t>& rank_nodes, std::size_t first_memory) {
  shm::Roster roster{.secret = Token::random()};
  for (const std::size_t node : rank_nodes) roster.add(nodes[node].info, 0, payer.user());
  for (std::size_t rank = 0; rank < rank_nodes.size(); ++rank) {
    joining.emplace_back(memory(first_memory + rank))
        .attach(nodes[rank_nodes[rank]], payer, {roster, static_cast<shm::Rank>(rank), kTimeoutMs});
  }
  for (int turns = 0; !std::ranges::all_of(joining, &SimulatedMember::has_joined); ++turns) {
    require(turns < 1000, "a join hangs");
    turn(1);
  }
}

void Fixture::turn(int times) {
  for (int i = 0; i < times; ++i) {
    for (simulation::Node& node : nodes) {
      for (int phase = 0; phase < 5; ++phase) node.step();
    }
    simulation::advance_clock(std::chrono::milliseconds(10));
  }
}

void Fixture::check_bystanders() {
  const auto word = [](std::size_t rank) -> std::uint32_t& {
    return *reinterpret_cast<std::uint32_t*>(memory(kBystandersMemory + rank)->data());
  };
  for (std::size_t rank = 0; rank < 2; ++rank) {
    word(rank) = 20 + static_cast<std::uint32_t>(rank);
    bystanders_[rank].post_sum(0, 1, kTimeoutMs);
  }
  for (const SimulatedMember& member : bystanders_) {
    for (int turns = 0; member.completion_queue().completed.load() < member.posted; ++turns) {
      require(turns < 1000 && member.completion_queue().collectives_failed.load() == 0,
              "another user's group is harmed");
      turn(1);
    }
  }
  require(word(0) == 41 && word(1) == 41, "another user's sum is wrong");
}

}  // namespace huddle::fuzz
