#include "cli/bench/report.h"

#include <cmath>
#include <cstdio>

#include <fmt/format.h>

#include "base/error.h"
#include "base/text.h"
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

/// Always has a point or an exponent, so that every reader takes it for a float.
std::string json_float(double value) {
  if (!std::isfinite(value)) return "null";
  const std::string text = fmt::format("{}", value);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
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

// This is written by hand because nlohmann-json takes longer to compile than the rest of the
// folder. Every string is one of a fixed list of names, so none needs escaping.
void Report::print_json() const {
  const BenchFlags& flags = settings_.flags;
  const Collective& collective = *settings_.collective;
  const auto print_field = [](std::string_view key, const std::string& value) {
    fmt::print("  \"{}\": {},\n", key, value);
  };
  fmt::print("{{\n");
  print_field("collective", quote(flags.collective));
  print_field("ranks", concat(ranks_));
  if (collective.reduces) print_field("op", quote(flags.op));
  if (collective.has_root()) print_field("root", concat(settings_.root));
  print_field("algorithm", quote(flags.algorithm));
  if (settings_.base != 0) print_field("base", concat(settings_.base));
  if (collective.moves_data()) print_field("memory", quote(memory_of(settings_)));
  print_field("iterations", concat(flags.iterations));
  fmt::print(R"(  "units": {{
    "size": "B",
    "time": "us",
    "algbw": "GB/s",
    "busbw": "GB/s"
  }},
  "results": [)");
  for (const Row& row : rows_) {
    fmt::print(R"({}
    {{
      "size": {},
      "count": {},
      "type": "{}",
      "time": {},
      "algbw": {},
      "busbw": {},
      "wrong": {}
    }})",
               &row == &rows_.front() ? "" : ",", row.bytes, row.count, type_column(settings_),
               json_float(row.timing.microseconds), json_float(row.algbw), json_float(row.busbw),
               collective.moves_data() ? concat(row.timing.wrong) : "null");
  }
  fmt::print("\n  ]\n}}\n");
}

}  // namespace huddle::cli
