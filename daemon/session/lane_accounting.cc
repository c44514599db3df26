#include "daemon/session/lane_accounting.h"

#include <algorithm>

namespace huddle::daemon {

using shm::kQueueDepth;
using shm::kTimingRingSize;
using shm::TimingRecord;

LaneAccounting::LaneAccounting(LocalRanks& local_ranks, GroupStats& stats,
                               metrics::Metrics& metrics)
    : local_ranks_(local_ranks),
      stats_(stats),
      metrics_(metrics),
      ranks_(local_ranks.size()),
      arrivals_(local_ranks.size()) {
  ends_.fill(stats.created());
}

std::uint64_t LaneAccounting::finished(std::size_t local_rank) const {
  return local_ranks_.control_segment().has_lane()
             ? local_ranks_.control_segment().lane_area(local_rank).finished.load()
             : 0;
}

std::uint64_t LaneAccounting::finished() const {
  std::uint64_t most = 0;
  for (std::size_t local_rank = 0; local_rank < local_ranks_.size(); ++local_rank)
    most = std::max(most, finished(local_rank));
  return most;
}

Time LaneAccounting::posted_at(std::size_t local_rank, std::uint64_t call, Time now) const {
  const TimingRecord& entry =
      local_ranks_.control_segment().lane_area(local_rank).timing_ring[call % kTimingRingSize];
  return local_ranks_.time_of(snapshot(entry.posted), ends_[call % kQueueDepth], now);
}

void LaneAccounting::record(std::uint64_t first, std::uint64_t end,
                            std::span<const std::uint64_t> read) {
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    const std::uint64_t has_finished = finished(local_rank);
    ranks_[local_rank] = {
        segment.lane_area(local_rank).timing_ring.data(),
        std::max(has_finished, segment.submission_queue(local_rank).posted.load()), has_finished};
  }
  const Time now = Clock::now();
  shm::TraceEntry entry;
  for (std::uint64_t call = first; call < end; ++call) {
    describe(call, now, entry);
    stats_.complete_in_lane(entry, arrivals_);
    add_to_series(entry);
  }
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    if (read[local_rank] < end) stats_.note_posted(local_rank, entry, arrivals_[local_rank]);
  }
  for (const Series& series : series_) {
    stats_.add_lane_calls(series.sums);
    if (series.op == shm::Op::kUnknown) continue;
    metrics_.record_lane_calls(series.op, series.size_class, series.sums);
  }
  series_.clear();
}

inline void LaneAccounting::describe(std::uint64_t call, Time now, shm::TraceEntry& entry) {
  const std::size_t place = call % kTimingRingSize;
  Time& end = ends_[call % kQueueDepth];
  // The times are those of the first rank to finish. If every rank copied its whole input in at
  // once, none may have finished yet.
  TimingRecord first{.began = INT64_MAX, .ended = INT64_MAX};
  const TimingRecord* lowest = nullptr;
  for (const Rank& rank : ranks_) {
    const TimingRecord& record = rank.ring[place];
    if (lowest == nullptr && rank.posted > call) lowest = &record;
    if (rank.finished > call && record.ended < first.ended) first = snapshot(record);
  }
  Time ended = local_ranks_.time_of(first.ended, end, now);

  Time earliest = kNever;
  Time latest;
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    // A rank publishes its lane header before it posts its entry, so the others may finish a call
    // that it has yet to post.
    const Rank& rank = ranks_[local_rank];
    const Time arrival = arrivals_[local_rank] =
        rank.posted > call ? local_ranks_.time_of(read_once(rank.ring[place].posted), end, now)
                           : ended;
    earliest = std::min(earliest, arrival);
    if (arrival > latest) entry.rank = static_cast<std::int32_t>(local_rank);
    latest = std::max(latest, arrival);
  }
  // For a call whose data is inline in the lane headers, a rank records its own arrival as the end,
  // which may be before the last arrival.
  ended = std::max(ended, latest);

  const TimingRecord described = lowest != nullptr ? snapshot(*lowest) : first;
  entry.op = op_of(static_cast<shm::Collective>(described.collective));
  entry.number = call;
  entry.bytes = std::min<std::uint64_t>(described.bytes, shm::kMaxBufferBytes);
  // A rank may leave an asynchronous call alone for long. That holds nobody up, so it does not
  // count as the call's time.
  const std::int64_t work = (ended - local_ranks_.time_of(first.began, latest, ended)).count();
  const std::int64_t reducing = std::clamp<std::int64_t>(first.reducing, 0, work);
  const std::int64_t waiting = (latest - earliest).count();
  entry.start = earliest.time_since_epoch().count();
  entry.duration = waiting + work;
  entry.phases[index(shm::Phase::kWaiting)] = waiting;
  entry.phases[index(shm::Phase::kReducing)] = reducing;
  entry.phases[index(shm::Phase::kCopying)] = entry.bytes != 0 ? work - reducing : 0;
  entry.phases[index(shm::Phase::kQueueing)] = entry.bytes != 0 ? 0 : work - reducing;
  entry.held_up =
      waiting >= shm::TraceEntry::kLeastLateness ? local_ranks_.take_time_held_up(entry.rank) : 0;
  end = earliest + Duration(entry.duration);
}

inline void LaneAccounting::add_to_series(const shm::TraceEntry& entry) {
  const std::size_t size_class = shm::size_class_of(entry.bytes);
  auto series = std::ranges::find_if(
      series_, [&](const Series& it) { return it.op == entry.op && it.size_class == size_class; });
  if (series == series_.end()) series = series_.insert(series, {entry.op, size_class});
  series->sums.count(entry.bytes, entry.duration);
  for (const shm::Phase phase :
       {shm::Phase::kWaiting, shm::Phase::kQueueing, shm::Phase::kCopying, shm::Phase::kReducing}) {
    series->sums.add_time(phase, entry.phases[index(phase)]);
  }
}

// The other ranks have done all that they can, so the ranks that they wait for have done the least.
std::vector<std::size_t> LaneAccounting::stalled(std::uint64_t call, Time since) const {
  std::vector<std::uint64_t> stages(local_ranks_.size());
  for (std::size_t local_rank = 0; local_rank < stages.size(); ++local_rank) {
    shm::LaneArea& area = local_ranks_.control_segment().lane_area(local_rank);
    if (local_ranks_.time_of(area.moved.load(), since, Clock::now()) > since) return {};
    for (const auto& chunks : area.chunks) stages[local_rank] += chunks.load();
    const auto stamp = shm::LaneHeader::Stamp::unpack(area.lane_header(call).stamp.load());
    if (stamp.state == shm::LaneState::kCopiedIn) stages[local_rank] = UINT64_MAX;
  }
  const auto [fewest, most] = std::ranges::minmax(stages);
  std::vector<std::size_t> laggards;
  for (std::size_t local_rank = 0; local_rank < stages.size() && fewest != most; ++local_rank) {
    if (stages[local_rank] == fewest) laggards.push_back(local_rank);
  }
  return laggards;
}

}  // namespace huddle::daemon
