// The collectives and their algorithms, and the signature that describes a call apart from its
// buffers.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <huddle/types.h>

namespace huddle::shm {

enum class Collective : std::int32_t {
  kBarrier,
  kAllreduce,
  kReduce,
  kBroadcast,
  kAllgather,
  kGather,
  kScatter,
  kReduceScatter,
  kAlltoall,
  kSparseAllreduce,
};

/// What one rank's input or output holds.
enum class Side : std::uint8_t {
  kNone,
  /// One vector, whose block number is 0.
  kWhole,
  kOwnBlock,
  kAllBlocks,
};

/// What is fixed about a collective.
struct Traits {
  std::string_view name;
  Side in;
  Side out;
  /// Whether only the root has an input, and whether only the root has an output.
  bool root_in;
  bool root_out;
  bool reduces;
  /// The algorithms that a call or a rule may ask for, besides auto.
  std::span<const huddle_algorithm> algorithms;

  bool has_root() const { return root_in || root_out; }
  bool has_blocks() const { return in == Side::kAllBlocks || out == Side::kAllBlocks; }
};

/// Indexed by Collective.
std::span<const Traits> all_collectives();
constexpr bool is_valid(Collective collective) {
  return collective >= Collective::kBarrier && collective <= Collective::kSparseAllreduce;
}
const Traits& traits(Collective collective);
/// Returns an empty name for a value that is not a collective.
std::string_view name(Collective collective);
/// Returns an empty name for a value that is not an algorithm.
std::string_view name(huddle_algorithm algorithm);

/// Lists a collective's algorithms for a message, as in "auto, tree or chain".
std::string algorithms_of(Collective collective);

inline constexpr std::int32_t kDefaultBase = 4;
inline constexpr std::int32_t kMaxBase = 1024;

struct AlgorithmChoice {
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
  /// The radix: 2 to kMaxBase for bcube, and otherwise 0.
  std::int32_t base = 0;

  /// Whether the collective has this algorithm. Auto suits every collective.
  bool suits(Collective collective) const;

  bool operator==(const AlgorithmChoice&) const = default;
  void fields(auto& codec) { codec(algorithm, base); }
};

/// One row of the table that says what auto means. The first row that fits a call applies.
struct Rule {
  Collective collective = Collective::kAllreduce;
  /// This limits the larger of one rank's two buffers. Both limits are inclusive.
  std::uint64_t max_bytes = UINT64_MAX;
  std::uint32_t max_nodes = UINT32_MAX;
  AlgorithmChoice choice;

  void fields(auto& codec) { codec(collective, max_bytes, max_nodes, choice); }
};

/// How a call gives its sizes.
enum class CountForm : std::int32_t {
  kPlain,
  /// The v forms: `count` is 0, and a list of counts comes with the call.
  kUneven,
  /// `count` is the sum over the tensors.
  kCoalesced,
};

/// What must be the same on every rank of a call. Fields that a collective lacks are 0.
struct Signature {
  Collective collective = Collective::kBarrier;
  CountForm form = CountForm::kPlain;
  huddle_dtype dtype{};
  huddle_op op{};
  AlgorithmChoice choice;
  std::int32_t root = 0;
  /// The length of the call's list in the control segment, which holds its counts or a sparse
  /// tensor's shape.
  std::uint32_t list_size = 0;
  /// The elements of the vector, of one block, or of one row of a sparse tensor.
  std::uint64_t count = 0;
  /// A hash of what else must be equal: the list, or the counts of coalesced tensors.
  std::uint64_t digest = 0;

  bool operator==(const Signature&) const = default;
  void fields(auto& codec) {
    codec(collective, form, dtype, op, choice, root, list_size, count, digest);
  }
};

}  // namespace huddle::shm
