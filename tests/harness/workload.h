// A job that keeps every kind of traffic going while a test disturbs the network.
#pragma once

#include <array>

#include "tests/harness/tensor.h"

namespace huddle::harness {

inline void pass_round_the_ring(const Self& self, std::size_t count, Memory memory,
                                std::uint32_t salt) {
  const int previous = (self.rank + self.size - 1) % self.size;
  Words out(memory, count);
  const Words in(memory, count);
  out.fill(input_of(self.rank, salt));
  huddle_request* send = nullptr;
  ASSERT_OK(huddle_send(self.group, out.data(), count, HUDDLE_UINT32, (self.rank + 1) % self.size,
                        0, nullptr, &send));
  ASSERT_OK(huddle_recv(self.group, in.data(), count, HUDDLE_UINT32, previous, 0, {}, {}, {}));
  finish(send);
  EXPECT_TRUE(in.holds(input_of(previous, salt)));
}

/// Makes checked calls of all sizes until `stop` is reached. The splits need control messages.
inline Job::Body works_until(const Milestone& stop, Milestone& rounds) {
  return [&](Self& self) {
    constexpr std::array<std::size_t, 5> kCounts{1, 3000, 40'000, 300'000, 1'500'000};
    for (std::uint32_t salt = 0, is_over = 0; is_over == 0; ++salt) {
      const std::size_t count = kCounts[salt % kCounts.size()];
      const Memory memory = alternating(self.rank + static_cast<int>(salt));
      expect_working_sum(self, count, memory, salt);
      pass_round_the_ring(self, count, memory, salt);
      Self part = self;
      ASSERT_OK(huddle_split(self.group, 0, self.rank, nullptr, &part.group));
      expect_working_sum(part, 10, memory, salt);
      EXPECT_OK(huddle_leave(part.group));
      if (self.rank == 0) rounds.reach();
      is_over = stop.count() != 0 || testing::Test::HasFailure() ? 1 : 0;
      ASSERT_OK(
          huddle_allreduce(self.group, &is_over, &is_over, 1, HUDDLE_UINT32, HUDDLE_MAX, {}, {}));
    }
  };
}

}  // namespace huddle::harness
