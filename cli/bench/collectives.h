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

/// What one rank passes. Each collective takes the part that it needs.
struct Arguments {
  Group& group;
  std::span<const std::byte> in;
  std::span<std::byte> out;
  /// Of the vector, or of one block.
  std::size_t count;
  huddle_dtype dtype;
  huddle_op op;
  int root;
  huddle_call_options options;
};

struct Collective : shm::Traits {
  /// busbw over algbw, as nccl-tests defines it.
  double (*bus_factor)(int ranks);
  /// Blocks, and throws if the call fails.
  void (*call)(const Arguments& arguments);
  /// Whether the input is the output.
  bool in_place = false;

  bool moves_data() const { return out != shm::Side::kNone; }
  /// How many blocks make up the size, which is that of the larger buffer.
  std::size_t blocks(int ranks) const { return has_blocks() ? ranks : 1; }
};

std::span<const Collective> collectives();

}  // namespace huddle::cli
