#include "shm/messages/global_ranks.h"

#include <charconv>
#include <set>

#include "base/text.h"

namespace huddle::shm {
namespace {

constexpr std::string_view kRank = "rank ";
constexpr std::string_view kLegend = " of this group is global rank ";

/// Errors come from ranks, from daemons on any node and from bindings. All of those write "rank N",
/// so the text is the one place that shows which ranks an error names.
std::set<std::size_t> ranks_named_in(std::string_view text) {
  std::set<std::size_t> ranks;
  for (std::size_t at = text.find(kRank); at != text.npos; at = text.find(kRank, at + 1)) {
    std::size_t rank = 0;
    const char* digits = text.data() + at + kRank.size();
    if (!text.substr(0, at).ends_with("global ") &&
        std::from_chars(digits, text.data() + text.size(), rank).ec == std::errc()) {
      ranks.insert(rank);
    }
  }
  return ranks;
}

}  // namespace

StatusError with_global_ranks(StatusError error, std::span<const std::int32_t> global) {
  if (error.message.find(kLegend) != std::string::npos) return error;
  const std::string_view own_part =
      std::string_view(error.message).substr(0, error.message.find(kRootCause));
  std::set<std::size_t> named = ranks_named_in(own_part);
  named.insert(static_cast<std::size_t>(error.culprit));
  std::string legend;
  for (const std::size_t rank : named) {
    if (rank >= global.size() || static_cast<std::size_t>(global[rank]) == rank) continue;
    legend += legend.empty() ? concat(kRank, rank, kLegend, global[rank])
                             : concat("; ", kRank, rank, " is global rank ", global[rank]);
  }
  if (!legend.empty()) error.message.insert(own_part.size(), concat(" (", legend, ")"));
  return error;
}

}  // namespace huddle::shm
