#include "cli/bench/settings.h"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <string_view>
#include <utility>

#include "cli/bench/collectives.h"
#include "cli/complaint.h"
#include "kernels/types.h"

namespace huddle::cli {
namespace {

constexpr std::size_t kDefaultMinBytes = 8;
constexpr std::size_t kDefaultMaxBytes = 32 << 20;

template <class Value>
using Choices = std::vector<std::pair<std::string_view, Value>>;

/// Dtypes and ops are numbered from 1, without gaps.
template <class Value>
Choices<Value> numbered_choices() {
  Choices<Value> choices;
  for (int number = 1;; ++number) {
    const auto value = static_cast<Value>(number);
    if (kernels::name(value).empty()) return choices;
    choices.emplace_back(kernels::name(value), value);
  }
}

Choices<const Collective*> collective_choices() {
  Choices<const Collective*> choices;
  for (const Collective& each : collectives()) choices.emplace_back(each.name, &each);
  return choices;
}

Choices<huddle_algorithm> algorithm_choices() {
  return {{"auto", HUDDLE_ALGORITHM_AUTO},
          {"ring_chunked", HUDDLE_ALGORITHM_RING_CHUNKED},
          {"recursive_doubling", HUDDLE_ALGORITHM_RECURSIVE_DOUBLING}};
}

Choices<Memory> memory_choices() {
  return {{"shared", Memory::kShared}, {"private", Memory::kPrivate}};
}

template <class Value>
std::string names(const Choices<Value>& choices) {
  std::string list;
  for (const auto& [name, value] : choices) list.append(list.empty() ? "" : ", ").append(name);
  return list;
}

template <class Value>
Value choose(std::string_view flag, std::string_view typed, const Choices<Value>& choices) {
  for (const auto& [name, value] : choices) {
    if (name == typed) return value;
  }
  throw UsageError(
      fmt::format("{} is \"{}\", but must be one of: {}", flag, typed, names(choices)));
}

/// "4096", "4K", "4k", "4KB" and "4KiB" are the same.
std::size_t parse_bytes(std::string_view flag, std::string_view typed) {
  std::size_t number = 0;
  const char* end = typed.data() + typed.size();
  const auto [digits_end, error] = std::from_chars(typed.data(), end, number);
  std::string unit(digits_end, end);
  for (char& letter : unit) letter = static_cast<char>(letter & ~('a' - 'A'));

  const Choices<int> shifts{{"", 0},    {"B", 0},    {"K", 10}, {"KB", 10}, {"KIB", 10}, {"M", 20},
                            {"MB", 20}, {"MIB", 20}, {"G", 30}, {"GB", 30}, {"GIB", 30}};
  for (const auto& [name, shift] : shifts) {
    const bool fits = number <= std::numeric_limits<std::size_t>::max() >> shift;
    if (error == std::errc() && name == unit && fits) return number << shift;
  }
  throw UsageError(
      fmt::format("{} is \"{}\", but must be a size such as 512, 64K, 16M or 1G", flag, typed));
}

std::pair<std::size_t, std::size_t> byte_range(const BenchFlags& flags) {
  std::size_t min = flags.min_bytes.empty() ? kDefaultMinBytes : parse_bytes("-b", flags.min_bytes);
  const std::size_t max = flags.max_bytes.empty() ? std::max(min, kDefaultMaxBytes)
                                                  : parse_bytes("-e", flags.max_bytes);
  if (flags.min_bytes.empty()) min = std::min(min, max);
  if (min > max) {
    throw UsageError(fmt::format("-b {} is more than -e {}", flags.min_bytes, flags.max_bytes));
  }
  if (flags.factor == 1 && min != max) {
    throw UsageError("-f is 1, so the sizes would never grow from -b to -e");
  }
  return {min, max};
}

/// Sizes are rounded down to whole elements, and each count comes once.
std::vector<std::size_t> sweep_counts(const BenchFlags& flags, std::size_t element_bytes) {
  const auto [min, max] = byte_range(flags);
  std::vector<std::size_t> counts;
  for (std::size_t bytes = min;; bytes = bytes == 0 ? 1 : bytes * flags.factor) {
    const std::size_t count = bytes / element_bytes;
    if (counts.empty() || counts.back() != count) counts.push_back(count);
    if (bytes == max || bytes > max / flags.factor) return counts;
  }
}

/// Memory that runs out while it is being written ends in an OOM kill, not in an error.
void require_memory(std::size_t bytes, int local_ranks) {
  const auto machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes <= machine / local_ranks) return;
  throw UsageError(fmt::format("{} x {} MiB is more than this machine's {} MiB of memory. Lower -e",
                               local_ranks, bytes >> 20, machine >> 20));
}

}  // namespace

BenchSettings::BenchSettings(const BenchFlags& typed, int local_ranks)
    : flags(typed),
      collective(choose("the collective", typed.collective, collective_choices())),
      dtype(choose("--dtype", typed.dtype, numbered_choices<huddle_dtype>())),
      op(choose("--op", typed.op, numbered_choices<huddle_op>())),
      algorithm(choose("--algorithm", typed.algorithm, algorithm_choices())),
      memory(choose("--memory", typed.memory, memory_choices())),
      counts(sweep_counts(typed, kernels::element_bytes(dtype))) {
  if (collective->reduces && !kernels::is_defined(op, dtype)) {
    throw UsageError(fmt::format("--op {} is not defined for --dtype {}", typed.op, typed.dtype));
  }
  if (!collective->moves_data) counts = {0};
  require_memory(counts.back() * kernels::element_bytes(dtype), local_ranks);
}

std::string collective_names() { return names(collective_choices()); }
std::string dtype_names() { return names(numbered_choices<huddle_dtype>()); }
std::string op_names() { return names(numbered_choices<huddle_op>()); }
std::string algorithm_names() { return names(algorithm_choices()); }

}  // namespace huddle::cli
