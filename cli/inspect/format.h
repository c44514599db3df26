// Formats times, sizes and calls for people to read.
#pragma once

#include <array>
#include <string>

#include <fmt/format.h>

#include "shm/messages/status.h"

namespace huddle::cli {

inline double seconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

/// Formats with about three significant digits, and no exponent.
inline std::string format_number(double value) {
  return fmt::format("{:.{}f}", value, value < 9.995 ? 2 : value < 99.95 ? 1 : 0);
}

/// "51.2 ms".
inline std::string format_time(std::int64_t nanoseconds) {
  const double time = seconds(nanoseconds);
  if (time < 0.9995e-3) return fmt::format("{:.0f} us", time * 1e6);
  if (time < 0.9995) return format_number(time * 1e3) + " ms";
  if (time < 120) return format_number(time) + " s";
  return time < 7200 ? format_number(time / 60) + " min" : format_number(time / 3600) + " h";
}

/// "4.00 MiB".
inline std::string format_size(std::uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto value = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    value /= 1024;
    if (value < 1024) return fmt::format("{} {}", format_number(value), unit);
  }
  return format_number(value / 1024) + " TiB";
}

/// "1 rank", "4 ranks".
inline std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// "allreduce #7", numbered as in errors, or "send to rank 2 with tag 0".
inline std::string format_call(const shm::CallInfo& call) {
  if (!is_p2p(call.op)) return fmt::format("{} #{}", name(call.op), call.number + 1);
  return fmt::format("{} {} {} with tag {}", name(call.op),
                     call.op == shm::Op::kSend ? "to" : "from",
                     call.peer < 0 ? "any rank" : fmt::format("rank {}", call.peer), call.tag);
}

inline std::string_view name(shm::GroupStatus::State state) {
  constexpr std::array<std::string_view, 4> kNames{"joining", "running", "failed", "ended"};
  return kNames.at(static_cast<std::size_t>(state));
}

}  // namespace huddle::cli
