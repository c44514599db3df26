// Buffers for tests to pass to calls, and inputs whose sum is known.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>

#include "tests/harness/job.h"

namespace huddle::harness {

#ifdef HUDDLE_SANITIZED
inline constexpr bool kSanitized = true;
#else
inline constexpr bool kSanitized = false;
#endif

/// Shared memory comes from huddle_alloc, and private memory from malloc.
enum class Memory { kShared, kPrivate };

inline constexpr Memory kBothMemories[] = {Memory::kShared, Memory::kPrivate};

/// Gives shared memory for an even number, and private memory for an odd one.
inline Memory alternating(int number) { return kBothMemories[number % 2]; }

/// An array that owns its memory, which may be of either kind.
template <class T>
class Tensor {
 public:
  Tensor(Memory memory, std::size_t count, T value = {})
      : count_(count), data_(allocate(memory, count * sizeof(T))) {
    for (T& element : *this) element = value;
  }

  T* data() const { return static_cast<T*>(data_.get()); }
  std::size_t size() const { return count_; }
  T* begin() const { return data(); }
  T* end() const { return data() + count_; }
  T& operator[](std::size_t i) const { return data()[i]; }

  void fill(const auto& value_at) {
    for (std::size_t i = 0; i < count_; ++i) data()[i] = static_cast<T>(value_at(i));
  }

  /// Checks that each element `i` is `value_at(i)`, and describes the first that is not.
  testing::AssertionResult holds(const auto& value_at) const {
    for (std::size_t i = 0; i < count_; ++i) {
      if (const auto expected = static_cast<T>(value_at(i)); data()[i] != expected) {
        return testing::AssertionFailure()
               << concat("element ", i, " of ", count_, " is ", data()[i], ", not ", expected);
      }
    }
    return testing::AssertionSuccess();
  }

 private:
  using Owner = std::unique_ptr<void, void (*)(void*)>;

  static Owner allocate(Memory memory, std::size_t bytes) {
    if (memory == Memory::kPrivate) return {std::malloc(bytes + 1), std::free};
    void* shared = nullptr;
    EXPECT_OK(huddle_alloc(bytes, &shared));
    return {shared, [](void* pointer) { EXPECT_OK(huddle_free(pointer)); }};
  }

  std::size_t count_;
  Owner data_;
};

using Words = Tensor<std::uint32_t>;

/// A call on this many words goes through the daemon and not the lane, if some rank has them in
/// shared memory.
inline constexpr std::size_t kTooManyForLane = 50'000;

/// A rank's input, as a function of the index. It differs with every rank, index and salt, so data
/// that is stale, shifted, missing or counted twice changes the sum.
inline auto input_of(int rank, std::uint32_t salt = 0) {
  return [=](std::size_t i) {
    const std::uint32_t base = static_cast<std::uint32_t>(i) * 2654435761U + salt * 40503U + 1;
    return base * (1U << (rank % 16)) + static_cast<std::uint32_t>(rank);
  };
}

/// The sum of `input_of` over `size` ranks, modulo 2^32.
inline auto sum_of(int size, std::uint32_t salt = 0) {
  std::uint32_t weight = 0;
  for (int rank = 0; rank < size; ++rank) weight += 1U << (rank % 16);
  return [=](std::size_t i) {
    return input_of(0, salt)(i) * weight + static_cast<std::uint32_t>(size * (size - 1) / 2);
  };
}

inline huddle_status sum_in_place(huddle_group* group, const Tensor<std::uint32_t>& tensor,
                                  const huddle_call_options* options = nullptr,
                                  huddle_request** request = nullptr) {
  return huddle_allreduce(group, tensor.data(), tensor.data(), tensor.size(), HUDDLE_UINT32,
                          HUDDLE_SUM, options, request);
}

/// Runs an allreduce, and checks its result.
inline void expect_working_sum(const Self& self, std::size_t count = 1000,
                               Memory memory = Memory::kPrivate, std::uint32_t salt = 0) {
  Tensor<std::uint32_t> tensor(memory, count);
  tensor.fill(input_of(self.rank, salt));
  ASSERT_OK(sum_in_place(self.group, tensor));
  EXPECT_TRUE(tensor.holds(sum_of(self.size, salt)));
}

/// Runs checked allreduces until one fails, and returns its status. Reaches `under_way` after the
/// first success.
inline huddle_status sum_until_it_fails(const Self& self, Milestone& under_way,
                                        Memory memory = Memory::kPrivate,
                                        std::size_t count = 200'000) {
  Words tensor(memory, count);
  for (std::uint32_t salt = 0;; ++salt) {
    tensor.fill(input_of(self.rank, salt));
    if (const huddle_status status = sum_in_place(self.group, tensor)) return status;
    EXPECT_TRUE(tensor.holds(sum_of(self.size, salt)));
    if (salt == 0) under_way.reach();
  }
}

/// Waits for a request, expects success, and frees it.
inline void finish(huddle_request* request) {
  EXPECT_OK(huddle_wait(request, -1));
  huddle_request_free(request);
}

inline huddle_call_options with_timeout(std::int64_t milliseconds) {
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.timeout_ms = milliseconds;
  return options;
}

/// Joins another group with the same ranks.
inline Self join_named(const Self& self, const char* name) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.name = name;
  Self other{self.rank, self.size};
  EXPECT_OK(huddle_join(&options, &other.group));
  return other;
}

/// The options with which this rank joins a group of these global ranks. They point to `members`.
inline huddle_join_options options_to_join(const Self& self, const std::vector<int>& members) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  options.rank = static_cast<int>(std::ranges::find(members, self.rank) - members.begin());
  options.size = static_cast<int>(members.size());
  options.members = members.data();
  return options;
}

/// Four ranks on one node, on two nodes, and on three. Three is the fewest nodes that are not a
/// power of two, so that a hypercube has an extra node.
inline const auto kTypicalPlacements =
    testing::Values(Placement{0, 0, 0, 0}, Placement{0, 0, 1, 1}, Placement{0, 1, 2, 0});

/// Names a test's parameter, as in "0_0_1_1".
inline std::string placement_name(const testing::TestParamInfo<Placement>& info) {
  std::string name;
  for (const int node : info.param) name += concat(name.empty() ? "" : "_", node);
  return name;
}

}  // namespace huddle::harness
