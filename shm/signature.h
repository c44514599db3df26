#pragma once

#include <cstdint>
#include <string_view>

#include <huddle/types.h>

namespace huddle::shm {

enum class Collective : std::int32_t { kBarrier, kAllreduce };

/// Empty for a value that is no collective. They are numbered from 0, without gaps.
constexpr std::string_view name(Collective collective) {
  switch (collective) {
    case Collective::kBarrier:
      return "barrier";
    case Collective::kAllreduce:
      return "allreduce";
  }
  return {};
}

/// Empty for a value that is no algorithm.
constexpr std::string_view name(huddle_algorithm algorithm) {
  switch (algorithm) {
    case HUDDLE_ALGORITHM_AUTO:
      return "auto";
    case HUDDLE_ALGORITHM_RING_CHUNKED:
      return "ring_chunked";
    case HUDDLE_ALGORITHM_RECURSIVE_DOUBLING:
      return "recursive_doubling";
  }
  return {};
}

/// What must be the same on every rank of a call. Fields that a collective lacks are 0.
struct Signature {
  Collective collective = Collective::kBarrier;
  huddle_dtype dtype{};
  huddle_op op{};
  huddle_algorithm algorithm{};
  std::uint64_t count = 0;

  bool operator==(const Signature&) const = default;
  void fields(auto& codec) { codec(collective, dtype, op, algorithm, count); }
};

}  // namespace huddle::shm
