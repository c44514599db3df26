// Sends and receives of whole tensors.
#pragma once

#include "tests/harness/tensor.h"

namespace huddle::harness {

inline huddle_status send(const Self& self, const Words& data, int to, std::int64_t tag,
                          huddle_request** request = nullptr,
                          const huddle_call_options* options = nullptr) {
  return huddle_send(self.group, data.data(), data.size(), HUDDLE_UINT32, to, tag, options,
                     request);
}

inline huddle_status receive(const Self& self, const Words& data, int from, std::int64_t tag,
                             huddle_request** request = nullptr, int* sender = nullptr,
                             const huddle_call_options* options = nullptr) {
  return huddle_recv(self.group, data.data(), data.size(), HUDDLE_UINT32, from, tag, sender,
                     options, request);
}

inline Words filled(Memory memory, std::size_t count, int rank, std::uint32_t salt) {
  Words words(memory, count);
  words.fill(input_of(rank, salt));
  return words;
}

/// Sends a tensor to `peer` and receives one from it, the lower rank first, and checks what came.
inline void expect_working_exchange(const Self& self, int peer, std::size_t count,
                                    std::uint32_t salt = 0, Memory memory = Memory::kPrivate) {
  const Words mine = filled(memory, count, self.rank, salt);
  const Words theirs(memory, count);
  for (const bool sends : {self.rank<peer, self.rank> peer}) {
    ASSERT_OK(sends ? send(self, mine, peer, 0) : receive(self, theirs, peer, 0));
  }
  EXPECT_TRUE(theirs.holds(input_of(peer, salt)));
}

}  // namespace huddle::harness
