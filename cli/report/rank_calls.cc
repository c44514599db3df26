#include "cli/report/rank_calls.h"

#include <algorithm>

namespace huddle::cli {
namespace {

using diagnosis::Record;
using Span = RankCalls::Span;

/// The first and the last arrival of each collective over all nodes, by group and number.
std::map<std::pair<std::uint32_t, std::uint64_t>, Span> arrival_spans(const Record& record) {
  std::map<std::pair<std::uint32_t, std::uint64_t>, Span> spans;
  for (const Record::Call& call : record.calls) {
    for (const auto& [rank, time] : call.arrivals) {
      Span& span = spans.try_emplace({call.group, call.number}, Span{time, time}).first->second;
      span = {std::min(span.from, time), std::max(span.to, time)};
    }
  }
  return spans;
}

std::vector<Span> merged(std::vector<Span> spans) {
  std::ranges::sort(spans, {}, &Span::from);
  std::vector<Span> apart;
  for (const Span& span : spans) {
    if (span.to <= span.from) continue;
    if (apart.empty() || span.from > apart.back().to) apart.push_back(span);
    apart.back().to = std::max(apart.back().to, span.to);
  }
  return apart;
}

}  // namespace

RankCalls::RankCalls(const Record& record) {
  std::map<std::int32_t, Row> by_rank;
  for (const Record::Rank& rank : record.ranks) by_rank[rank.rank].rank = &rank;
  const auto spans = arrival_spans(record);
  for (const Record::Call& call : record.calls) {
    const bool is_p2p = call.number == 0;
    std::int64_t matched = call.end;
    for (std::size_t phase = 1; phase < call.phases.size(); ++phase) matched -= call.phases[phase];
    for (const auto& [rank, time] : call.arrivals) {
      const Span all = is_p2p ? Span{time, matched} : spans.at({call.group, call.number});
      const Part part{&call, time, std::max(time, std::min(all.to, call.end))};
      by_rank[rank].parts.push_back(part);
      if (!part.has_succeeded()) continue;
      by_rank[is_p2p ? call.peer : rank].late.push_back({all.from, is_p2p ? all.to : time});
    }
  }
  for (auto& [number, row] : by_rank) {
    if (row.rank == nullptr) continue;
    row.late = merged(std::move(row.late));
    for (const Span& span : row.late) row.lateness += span.to - span.from;
    rows.push_back(std::move(row));
  }
  std::ranges::stable_sort(rows, std::greater(), [](const Row& it) {
    return std::pair(it.rank->role == "culprit", it.lateness);
  });
  rows.resize(std::min(rows.size(), kMaxRows));
  std::ranges::sort(rows, {}, [](const Row& it) { return it.rank->rank; });
}

}  // namespace huddle::cli
