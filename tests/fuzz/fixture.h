#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <deque>

#include "tests/simulation/member.h"

namespace huddle::fuzz {

/// Two simulated nodes with two running groups: one for the input to abuse, with three ranks, and
/// another user's, which must not notice.
class Fixture {
 public:
  static constexpr std::size_t kMemoryBytes = 1 << 20;
  static constexpr std::int64_t kTimeoutMs = 5000;

  /// The abused group's first two ranks are on node 0.
  explicit Fixture(std::size_t node_of_third = 1);

  /// Each node's loop turns so many times.
  void turn(int times);
  /// Aborts unless the other user's group still gives the right sum.
  void check_bystanders();
  /// The abused group's user.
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

/// Mostly small, since few large values get past the first check, and sometimes anything.
template <class Number>
Number likely(FuzzedDataProvider& input, int small) {
  const int value = input.ConsumeIntegral<std::uint8_t>();
  return static_cast<Number>(value < 240 ? value % small : input.ConsumeIntegral<std::uint64_t>());
}

}  // namespace huddle::fuzz
