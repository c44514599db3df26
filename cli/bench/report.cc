#include "cli/bench/report.h"

#include <cstdio>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/bench/collectives.h"
#include "kernels/types.h"

namespace huddle::cli {
namespace {

std::string type_column(const BenchSettings& settings) {
  return settings.collective->moves_data() ? settings.flags.dtype : "none";
}

void flush() {
  if (std::fflush(stdout) != 0) throw system_error("cannot write the results");
}

std::string memory_of(const BenchSettings& settings) {
  return settings.device == Device::kCuda ? "cuda" : settings.flags.memory;
}

}  // namespace

Report::Report(const BenchSettings& settings, int ranks) : settings_(settings), ranks_(ranks) {
  if (!settings.flags.json) print_heading();
}

void Report::add(std::size_t count, const Timing& timing) {
  const std::size_t bytes =
      count * settings_.collective->blocks(ranks_) * kernels::element_bytes(settings_.dtype);
  const double algbw = bytes == 0 ? 0 : static_cast<double>(bytes) / timing.microseconds / 1e3;
  const double busbw = algbw * settings_.collective->bus_factor(ranks_);
  rows_.push_back({bytes, count, timing, algbw, busbw});
  if (settings_.flags.json) return;
  const std::string wrong = settings_.collective->moves_data() ? std::to_string(timing.wrong) : "-";
  fmt::print("{:>12} {:>12} {:>9} {:>11.1f} {:>8.2f} {:>8.2f} {:>7}\n", bytes, count,
             type_column(settings_), timing.microseconds, algbw, busbw, wrong);
  flush();
}

void Report::finish() const {
  if (settings_.flags.json) print_json();
  flush();
}

void Report::print_heading() const {
  const BenchFlags& flags = settings_.flags;
  fmt::print("# {} on {} rank{}", flags.collective, ranks_, ranks_ == 1 ? "" : "s");
  if (settings_.collective->reduces) fmt::print(", op {}", flags.op);
  if (settings_.collective->has_root()) fmt::print(", root {}", settings_.root);
  fmt::print(", algorithm {}", flags.algorithm);
  if (settings_.base != 0) fmt::print(", base {}", settings_.base);
  if (settings_.collective->moves_data()) fmt::print(", {} memory", memory_of(settings_));
  fmt::print("\n# time: the slowest rank's, median of {} calls\n#\n", flags.iterations);
  constexpr std::string_view kColumns = "#{:>11} {:>12} {:>9} {:>11} {:>8} {:>8} {:>7}\n";
  fmt::print(kColumns, "size", "count", "type", "time", "algbw", "busbw", "wrong");
  fmt::print("#{:>11} {:>12} {:>21} {:>8} {:>8}\n", "(B)", "(elements)", "(us)", "(GB/s)",
             "(GB/s)");
}

void Report::print_json() const {
  const BenchFlags& flags = settings_.flags;
  nlohmann::ordered_json report{{"collective", flags.collective}, {"ranks", ranks_}};
  if (settings_.collective->reduces) report["op"] = flags.op;
  if (settings_.collective->has_root()) report["root"] = settings_.root;
  report["algorithm"] = flags.algorithm;
  if (settings_.base != 0) report["base"] = settings_.base;
  if (settings_.collective->moves_data()) report["memory"] = memory_of(settings_);
  report["iterations"] = flags.iterations;
  report["units"] = {{"size", "B"}, {"time", "us"}, {"algbw", "GB/s"}, {"busbw", "GB/s"}};
  for (const Row& row : rows_) {
    nlohmann::ordered_json wrong;
    if (settings_.collective->moves_data()) wrong = row.timing.wrong;
    report["results"].push_back({{"size", row.bytes},
                                 {"count", row.count},
                                 {"type", type_column(settings_)},
                                 {"time", row.timing.microseconds},
                                 {"algbw", row.algbw},
                                 {"busbw", row.busbw},
                                 {"wrong", wrong}});
  }
  fmt::print("{}\n", report.dump(2));
}

}  // namespace huddle::cli
