#pragma once

#include <vector>

#include <huddle/huddle.hpp>

namespace huddle::cli {

/// Adapts a Group to the interface that measure() needs.
struct GroupRanks {
  Group& group;

  void barrier() { group.barrier(); }
  void max(std::vector<double>& values) { group.allreduce(values, HUDDLE_MAX); }
  void sum(std::vector<double>& values) { group.allreduce(values, HUDDLE_SUM); }
};

}  // namespace huddle::cli
