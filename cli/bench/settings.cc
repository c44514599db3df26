#include "cli/bench/settings.h"

#include <unistd.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "base/byte_size.h"
#include "cli/bench/collectives.h"
#include "cli/errors.h"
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

Choices<huddle_algorithm> algorithm_choices(const Collective& collective) {
  Choices<huddle_algorithm> choices{{shm::name(HUDDLE_ALGORITHM_AUTO), HUDDLE_ALGORITHM_AUTO}};
  for (const auto each : collective.algorithms) choices.emplace_back(shm::name(each), each);
  return choices;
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

/// Unlike the daemon's configuration, a flag takes no spaces, no fraction and no unit above G.
std::size_t parse_bytes(std::string_view flag, std::string_view typed) {
  const auto bytes = parse_byte_size(typed);
  if (bytes && typed.find_first_of(" .Tt") == std::string_view::npos) return *bytes;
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

std::vector<std::size_t> sweep_sizes(const BenchFlags& flags) {
  const auto [min, max] = byte_range(flags);
  std::vector<std::size_t> sizes;
  for (std::size_t bytes = min;; bytes = bytes == 0 ? 1 : bytes * flags.factor) {
    sizes.push_back(bytes);
    if (bytes == max || bytes > max / flags.factor) return sizes;
  }
}

int bcube_base(int typed, huddle_algorithm algorithm) {
  if (algorithm == HUDDLE_ALGORITHM_BCUBE) return typed < 0 ? shm::kDefaultBase : typed;
  if (typed >= 0) throw UsageError("--base is only for --algorithm bcube");
  return 0;
}

/// An upper bound on the number of full-size buffers that `ranks` ranks hold in total.
int full_buffers(const Collective& collective, int ranks) {
  const auto on = [ranks](shm::Side side, bool root_only) {
    return root_only || side == shm::Side::kOwnBlock ? 1 : ranks;
  };
  const int outputs = on(collective.out, collective.root_out);
  return collective.in_place ? outputs : outputs + on(collective.in, collective.root_in);
}

/// Checks in advance, since running out while writing the buffers gives an OOM kill, not an error.
void require_memory(std::size_t bytes, int buffers) {
  const auto machine = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  if (bytes <= machine / buffers) return;
  throw UsageError(fmt::format("{} x {} MiB is more than this machine's {} MiB of memory. Lower -e",
                               buffers, bytes >> 20, machine >> 20));
}

}  // namespace

BenchSettings::BenchSettings(const BenchFlags& typed, int local_ranks)
    : flags(typed),
      collective(choose("the collective", typed.collective, collective_choices())),
      dtype(choose("--dtype", typed.dtype, numbered_choices<huddle_dtype>())),
      op(choose("--op", typed.op, numbered_choices<huddle_op>())),
      algorithm(choose(fmt::format("--algorithm for {}", typed.collective), typed.algorithm,
                       algorithm_choices(*collective))),
      base(bcube_base(typed.base, algorithm)),
      root(std::max(typed.root, 0)),
      memory(choose("--memory", typed.memory, memory_choices())),
      device(choose("--device", typed.device,
                    Choices<Device>{{"cpu", Device::kCpu}, {"cuda", Device::kCuda}})),
      sizes(sweep_sizes(typed)) {
  if (collective->reduces && !kernels::is_defined(op, dtype)) {
    throw UsageError(fmt::format("--op {} is not defined for --dtype {}", typed.op, typed.dtype));
  }
  if (typed.root >= 0 && !collective->has_root()) {
    throw UsageError(fmt::format("{} has no root, so it takes no --root", typed.collective));
  }
  if (device == Device::kCuda && memory == Memory::kPrivate) {
    throw UsageError("--memory private is host memory, so it does not go with --device cuda");
  }
  if (!collective->moves_data()) sizes = {0};
  require_memory(sizes.back(), full_buffers(*collective, local_ranks));
}

void BenchSettings::require_root_among(int ranks) const {
  if (root < ranks) return;
  throw UsageError(fmt::format("--root is {}, but the last rank is {}", root, ranks - 1));
}

std::vector<std::size_t> BenchSettings::counts(int ranks) const {
  std::vector<std::size_t> rows;
  for (const std::size_t bytes : sizes) {
    const std::size_t count = bytes / kernels::element_bytes(dtype) / collective->blocks(ranks);
    if (rows.empty() || rows.back() != count) rows.push_back(count);
  }
  return rows;
}

std::string collective_names() { return names(collective_choices()); }
std::string dtype_names() { return names(numbered_choices<huddle_dtype>()); }
std::string op_names() { return names(numbered_choices<huddle_op>()); }

std::string algorithm_names() {
  std::string lines;
  for (const Collective& each : collectives()) {
    lines += fmt::format("\n  {:<16}{}", each.name, names(algorithm_choices(each)));
  }
  return lines;
}

}  // namespace huddle::cli
