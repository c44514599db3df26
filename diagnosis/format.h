// Formats times, sizes and calls for people to read.
#pragma once

#include <array>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "shm/messages/job_status.h"

namespace huddle {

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

inline std::string_view name(shm::GroupSummary::State state) {
  constexpr std::array<std::string_view, 4> kNames{"joining", "running", "failed", "ended"};
  return kNames.at(static_cast<std::size_t>(state));
}

/// The same with its group: `allreduce #7 in group "train"`.
inline std::string format_call(const shm::CallInfo& call, std::string_view group) {
  if (call.op == shm::Op::kJoin) return "the join of group " + quote(group);
  return fmt::format("{} in group {}", format_call(call), quote(group));
}

/// "0, 2, 4 to 9", with at most `most` items.
inline std::string format_ranks(const std::vector<std::int32_t>& ranks, std::size_t most = 8) {
  std::string text;
  for (std::size_t first = 0, end = 0; first < ranks.size(); first = end) {
    if (most-- == 0) return fmt::format("{} and {} more", text, ranks.size() - first);
    for (end = first + 1; end < ranks.size() && ranks[end] - std::int64_t{1} == ranks[end - 1];)
      ++end;
    if (end - first < 4) end = first + 1;
    text += fmt::format("{}{}", first == 0 ? "" : ", ", ranks[first]);
    if (end - first > 1) text += fmt::format(" to {}", ranks[end - 1]);
  }
  return text;
}

/// The group's global ranks, in the same form.
inline std::string format_members(const shm::GroupSummary& group) {
  if (!group.global_ranks.empty()) return format_ranks(group.global_ranks);
  if (group.size >= 4) return fmt::format("0 to {}", group.size - 1);
  return group.size == 1 ? "0" : group.size == 2 ? "0, 1" : "0, 1, 2";
}

/// The call, with the global rank of its peer.
template <class Call>
Call with_global_peer(Call call, const shm::GroupSummary& group) {
  call.peer = group.global_rank(call.peer);
  return call;
}

}  // namespace huddle
