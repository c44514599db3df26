// The collectives that `huddle bench` can time. A new one is a Trial and a row in the table.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include "cli/bench/timing.h"

namespace huddle {
class Group;
}

namespace huddle::cli {

struct BenchSettings;

struct Collective {
  std::string_view name;
  /// Whether it has sizes and a dtype.
  bool moves_data;
  /// Whether it has an op.
  bool reduces;
  /// busbw over algbw, as nccl-tests defines it.
  double (*bus_factor)(int ranks);
  std::unique_ptr<Trial> (*make_trial)(Group& group, const BenchSettings& settings,
                                       std::size_t count);
};

std::span<const Collective> collectives();

}  // namespace huddle::cli
