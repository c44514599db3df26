#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cli/bench/settings.h"
#include "cli/bench/timing.h"

namespace huddle::cli {

/// Prints results on stdout: as a table, row by row, or as one JSON object at the end.
class Report {
 public:
  Report(const BenchSettings& settings, int ranks);

  void add(std::size_t count, const Timing& timing);
  void finish() const;

 private:
  struct Row {
    std::size_t bytes;
    std::size_t count;
    Timing timing;
    /// In GB/s.
    double algbw;
    double busbw;
  };

  void print_heading() const;
  void print_json() const;

  const BenchSettings& settings_;
  int ranks_;
  std::vector<Row> rows_;
};

}  // namespace huddle::cli
