#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <huddle/types.h>

namespace huddle::cli {

struct Collective;

/// The flags of `huddle bench`, as they were typed.
struct BenchFlags {
  std::string collective;
  /// Empty for the default, which gives way to the other bound.
  std::string min_bytes;
  std::string max_bytes;
  int factor = 2;
  std::string dtype = "float32";
  std::string op = "sum";
  std::string algorithm = "auto";
  /// These two are -1 unless they are given.
  int base = -1;
  int root = -1;
  std::string memory = "shared";
  std::string device = "cpu";
  int warmup = 5;
  int iterations = 20;
  bool json = false;
};

enum class Memory { kShared, kPrivate };
enum class Device { kCpu, kCuda };

/// The flags, checked and looked up.
struct BenchSettings {
  /// Throws a UsageError that says what would do instead. `local_ranks` will share this machine.
  BenchSettings(const BenchFlags& typed, int local_ranks);

  /// Throws a UsageError unless the root is one of so many ranks.
  void require_root_among(int ranks) const;
  /// The count in each row of the table. Sizes are rounded down to whole elements in every block,
  /// and each count comes once.
  std::vector<std::size_t> counts(int ranks) const;

  BenchFlags flags;
  const Collective* collective;
  huddle_dtype dtype;
  huddle_op op;
  huddle_algorithm algorithm;
  /// 0 unless the algorithm is bcube.
  int base;
  int root;
  Memory memory;
  Device device;
  /// In bytes, as they were asked for.
  std::vector<std::size_t> sizes;
};

/// What each flag takes, as "a, b, c".
std::string collective_names();
std::string dtype_names();
std::string op_names();
/// A line for each collective.
std::string algorithm_names();

}  // namespace huddle::cli
