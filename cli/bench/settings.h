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
  /// Each is empty for its default, which is adjusted so that it does not cross the other bound.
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

/// The flags after validation, with names resolved to values.
struct BenchSettings {
  /// Throws a UsageError that says what is valid. `local_ranks` is how many ranks share this
  /// machine.
  BenchSettings(const BenchFlags& typed, int local_ranks);

  /// Throws a UsageError unless the root is below `ranks`.
  void require_root_among(int ranks) const;
  /// The element count for each row of the table. Sizes are rounded down to whole elements in every
  /// block, and duplicates are dropped.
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
  /// The requested sizes in bytes, before rounding.
  std::vector<std::size_t> sizes;
};

/// What each flag takes, as "a, b, c".
std::string collective_names();
std::string dtype_names();
std::string op_names();
/// Lists the algorithms, with one line for each collective.
std::string algorithm_names();

}  // namespace huddle::cli
