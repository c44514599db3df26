// The calls that can be timed, and what each one does with its blocks.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace huddle::bench {

enum class Kind : std::uint8_t {
  kAllreduce,
  kReduce,
  kBroadcast,
  kAllgather,
  kGather,
  kScatter,
  kReduceScatter,
  kAlltoall,
  kBarrier,
  kAllgatherv,
  kGatherv,
  kScatterv,
  kReduceScatterv,
  kAlltoallv,
  /// Rank 0 sends a block to rank 1, which then sends one back.
  kRoundTrip,
  /// Rank 0 starts a window of sends, and rank 1 as many receives. Both wait for all of them, and
  /// then rank 1 answers with one element.
  kStream,
};

/// The root of every call that has one.
constexpr int kRoot = 0;

/// The blocks in a buffer.
enum class Blocks : std::uint8_t { kNone, kOne, kOnePerRank, kOnePerMessage };
/// The ranks that have a buffer.
enum class Owners : std::uint8_t { kAll, kRootOnly, kAllButRoot };

struct Side {
  Blocks blocks;
  Owners owners = Owners::kAll;
};

struct Call {
  Kind kind;
  std::string_view name;
  Side in;
  Side out;
  bool reduces = false;
  bool is_in_place = false;
  /// Whether the blocks of even ranks have half the nominal size, and those of odd ranks 3/2 of it.
  bool is_uneven = false;
};

/// One rank's arguments. All elements are float32, and all reductions are sums.
struct Arguments {
  /// Each is empty if this rank has no such buffer.
  std::span<float> in;
  std::span<float> out;
  /// The number of elements in a block of the nominal size.
  std::size_t count = 0;
  /// The number of elements in each block of the buffer, even if this rank does not have it.
  std::vector<std::size_t> in_counts;
  std::vector<std::size_t> out_counts;
};

inline Call call_named(std::string_view name) {
  using enum Kind;
  using enum Blocks;
  using enum Owners;
  // Allreduce and broadcast run in place, as training frameworks call them.
  static constexpr auto kCalls = std::to_array<Call>({
      {.kind = kAllreduce,
       .name = "allreduce",
       .in = {kOne},
       .out = {kOne},
       .reduces = true,
       .is_in_place = true},
      {.kind = kAllreduce,
       .name = "allreduce_out_of_place",
       .in = {kOne},
       .out = {kOne},
       .reduces = true},
      {.kind = kReduce, .name = "reduce", .in = {kOne}, .out = {kOne, kRootOnly}, .reduces = true},
      {.kind = kBroadcast,
       .name = "broadcast",
       .in = {kOne, kRootOnly},
       .out = {kOne},
       .is_in_place = true},
      {.kind = kAllgather, .name = "allgather", .in = {kOne}, .out = {kOnePerRank}},
      {.kind = kGather, .name = "gather", .in = {kOne}, .out = {kOnePerRank, kRootOnly}},
      {.kind = kScatter, .name = "scatter", .in = {kOnePerRank, kRootOnly}, .out = {kOne}},
      {.kind = kReduceScatter,
       .name = "reduce_scatter",
       .in = {kOnePerRank},
       .out = {kOne},
       .reduces = true},
      {.kind = kAlltoall, .name = "alltoall", .in = {kOnePerRank}, .out = {kOnePerRank}},
      {.kind = kBarrier, .name = "barrier", .in = {kNone}, .out = {kNone}},
      {.kind = kAllgatherv,
       .name = "allgatherv",
       .in = {kOne},
       .out = {kOnePerRank},
       .is_uneven = true},
      {.kind = kGatherv,
       .name = "gatherv",
       .in = {kOne},
       .out = {kOnePerRank, kRootOnly},
       .is_uneven = true},
      {.kind = kScatterv,
       .name = "scatterv",
       .in = {kOnePerRank, kRootOnly},
       .out = {kOne},
       .is_uneven = true},
      {.kind = kReduceScatterv,
       .name = "reduce_scatterv",
       .in = {kOnePerRank},
       .out = {kOne},
       .reduces = true,
       .is_uneven = true},
      {.kind = kAlltoallv,
       .name = "alltoallv",
       .in = {kOnePerRank},
       .out = {kOnePerRank},
       .is_uneven = true},
      {.kind = kRoundTrip, .name = "round_trip", .in = {kOne}, .out = {kOne}},
      {.kind = kStream,
       .name = "stream",
       .in = {kOnePerMessage, kRootOnly},
       .out = {kOnePerMessage, kAllButRoot}},
  });
  const auto* found = std::ranges::find(kCalls, name, &Call::name);
  if (found == kCalls.end()) throw std::invalid_argument("no call is named " + std::string(name));
  return *found;
}

}  // namespace huddle::bench
