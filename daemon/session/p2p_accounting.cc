#include "daemon/session/p2p_accounting.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

using shm::P2pArea;

/// Sets `known` to `current`, and returns by how much that has grown.
shm::CallSums take_growth(shm::CallSums& known, const shm::CallSums& current) {
  const auto grow = [](std::uint64_t& from, std::uint64_t to) {
    return to - std::min(std::exchange(from, to), to);
  };
  shm::CallSums growth{grow(known.bytes, current.bytes)};
  for (std::size_t i = 0; i < growth.phases.size(); ++i) {
    growth.phases[i] = grow(known.phases[i], current.phases[i]);
  }
  for (std::size_t i = 0; i < growth.buckets.size(); ++i) {
    growth.buckets[i] = grow(known.buckets[i], current.buckets[i]);
  }
  return growth;
}

}  // namespace

void P2pAccounting::catch_up() {
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  std::vector<Backlog> backlogs;
  for (std::size_t local_rank = 0; segment.has_p2p_lane() && local_rank < ranks_.size();
       ++local_rank) {
    const std::uint64_t end = segment.p2p_area(local_rank).recorded.load();
    const std::uint64_t first = std::exchange(ranks_[local_rank].recorded, end);
    if (first == end) continue;
    add_sums(local_rank);
    backlogs.push_back({local_rank, first, end});
  }
  if (!backlogs.empty()) log(std::move(backlogs), Clock::now());
}

void P2pAccounting::add_sums(std::size_t local_rank) {
  std::unique_ptr<Sums>& known = ranks_[local_rank].sums;
  if (!known) known = std::make_unique<Sums>();
  const Sums current = snapshot(local_ranks_.control_segment().p2p_area(local_rank).sums);
  for (const std::size_t is_send : {0, 1}) {
    for (std::size_t size = 0; size < shm::kSizeClasses.size(); ++size) {
      // If the rank is just adding the only new call, what it has added so far counts next time.
      if (current[is_send][size].buckets == (*known)[is_send][size].buckets) continue;
      const shm::CallSums calls = take_growth((*known)[is_send][size], current[is_send][size]);
      stats_.add_lane_calls(calls);
      metrics_.record_lane_calls(is_send != 0 ? shm::Op::kSend : shm::Op::kReceive, size, calls);
    }
  }
}

bool P2pAccounting::read_next(Backlog& backlog, Time now) const {
  if (backlog.end <= backlog.first) return false;
  const P2pArea& area = local_ranks_.control_segment().p2p_area(backlog.local_rank);
  const shm::P2pRecord record = snapshot(area.records[--backlog.end % P2pArea::kRecords]);
  full_fence();
  if (area.recorded.load() - backlog.end >= P2pArea::kRecords) return false;

  const Time ended = local_ranks_.time_of(record.ended, stats_.created(), now);
  const Time posted = local_ranks_.time_of(record.posted, stats_.created(), ended);
  const bool has_peer = static_cast<std::size_t>(record.peer) < local_ranks_.roster().ranks.size();
  const auto status = static_cast<huddle_status>(record.status);
  shm::TraceEntry& entry =
      backlog.newest = {{record.is_send != 0 ? shm::Op::kSend : shm::Op::kReceive,
                         shm::request_number(record.id), has_peer ? record.peer : shm::kAnySource,
                         record.tag, std::min(record.bytes, shm::kMaxBufferBytes)},
                        posted.time_since_epoch().count(),
                        (ended - posted).count()};
  const std::int64_t copying = std::clamp<std::int64_t>(record.copying, 0, entry.duration);
  entry.phases[index(shm::Phase::kWaiting)] = entry.duration - copying;
  entry.phases[index(shm::Phase::kCopying)] = copying;
  entry.status = status == HUDDLE_OK || is_failure(status) ? status : HUDDLE_ERROR_SYSTEM;
  entry.rank = static_cast<std::int32_t>(local_ranks_.rank(backlog.local_rank));
  entry.cost = (ended - local_ranks_.time_of(record.awaited, posted, ended)).count();
  backlog.is_awaited = record.awaited != INT64_MAX;
  return true;
}

// The log keeps only the newest entries, so the ranks' records are merged from their ends.
void P2pAccounting::log(std::vector<Backlog> backlogs, Time now) {
  const auto is_older = [](const Backlog& a, const Backlog& b) {
    return a.newest.start + a.newest.duration < b.newest.start + b.newest.duration;
  };
  for (std::size_t i = backlogs.size(); i-- > 0;) {
    if (read_next(backlogs[i], now)) continue;
    backlogs[i] = backlogs.back();
    backlogs.pop_back();
  }
  for (const Backlog& backlog : backlogs) {
    stats_.note_posted(backlog.local_rank, backlog.newest, Time(Duration(backlog.newest.start)));
  }
  std::vector<shm::TraceEntry> entries;
  std::ranges::make_heap(backlogs, is_older);
  while (!backlogs.empty() && entries.size() < CallLog::kMaxEntries) {
    std::ranges::pop_heap(backlogs, is_older);
    Backlog& backlog = backlogs.back();
    const shm::TraceEntry& entry = entries.emplace_back(backlog.newest);
    if (entry.status != HUDDLE_OK) {
      metrics_.count_failure(entry.op, entry.status);
      if (backlog.is_awaited) stats_.note_failed_p2p(backlog.local_rank, entry);
    }
    if (read_next(backlog, now)) {
      std::ranges::push_heap(backlogs, is_older);
    } else {
      backlogs.pop_back();
    }
  }
  std::ranges::reverse(entries);
  stats_.log_lane_p2p(entries);
}

}  // namespace huddle::daemon
