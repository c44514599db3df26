// The collectives that `huddle bench` can time. A new one is a row in the table.
#pragma once

#include <cstddef>
#include <span>

#include <huddle/huddle.h>

#include "shm/collective/signature.h"

namespace huddle {
class Group;
}

namespace huddle::cli {

/// One rank's arguments. Each collective uses those that it needs.
struct Arguments {
  Group& group;
  std::span<const std::byte> in;
  std::span<std::byte> out;
  /// The number of elements in the vector, or in one block if the collective has blocks.
  std::size_t count;
  huddle_dtype dtype;
  huddle_op op;
  int root;
  huddle_call_options options;
};

struct Collective : shm::Traits {
  /// The ratio of busbw to algbw, as nccl-tests defines it.
  double (*bus_factor)(int ranks);
  /// Blocks, and throws if the call fails.
  void (*call)(const Arguments& arguments);
  /// Whether the input is the output.
  bool in_place = false;

  bool moves_data() const { return out != shm::Side::kNone; }
  /// The number of blocks in the larger buffer, which is the one whose size is reported.
  std::size_t blocks(int ranks) const { return has_blocks() ? ranks : 1; }
};

std::span<const Collective> collectives();

}  // namespace huddle::cli
