#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <deque>

#include "tests/simulation/member.h"

namespace huddle::fuzz {

/// Two simulated nodes with two running groups. The fuzzer's input acts on the first, which has
/// three ranks. The second, the bystanders, belongs to another user and must keep working.
class Fixture {
 public:
  static constexpr std::size_t kMemoryBytes = 1 << 20;
  static constexpr std::int64_t kTimeoutMs = 5000;

  /// The fuzzed group's first two ranks are on node 0.
  explicit Fixture(std::size_t node_of_third = 1);

  /// Runs this many iterations of each node's event loop, 10 ms apart.
  void turn(int times);
  /// Aborts unless the other user's group still gives the right sum.
  void check_bystanders();
  /// The account of the fuzzed group's user.
  static daemon::Account& account();

 private:
  void join(std::deque<simulation::SimulatedMember>& joining, daemon::Account& payer,
            const std::vector<std::size_t>& rank_nodes, std::size_t first_memory);

  simulation::Network network_;
  std::deque<simulation::SimulatedMember> bystanders_;

 public:
  std::deque<simulation::SimulatedMember> members;
  std::deque<simulation::Node> nodes;
};

/// Usually a value below `small`, because few large values get past the daemon's first check, and
/// sometimes any value.
template <class Number>
Number likely(FuzzedDataProvider& input, int small) {
  const int value = input.ConsumeIntegral<std::uint8_t>();
  return static_cast<Number>(value < 240 ? value % small : input.ConsumeIntegral<std::uint64_t>());
}

}  // namespace huddle::fuzz
