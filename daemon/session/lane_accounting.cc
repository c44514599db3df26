#include "daemon/session/lane_accounting.h"

#include <algorithm>

#include "base/machine.h"

namespace huddle::daemon {

using shm::kQueueDepth;
using shm::kTimingRingSize;
using shm::TimingRecord;

LaneAccounting::LaneAccounting(LocalRanks& local_ranks, GroupStats& stats,
                               metrics::Metrics& metrics)
    : local_ranks_(local_ranks),
      stats_(stats),
      metrics_(metrics),
      clock_offset_(clock_offset()),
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

Time LaneAccounting::time_of(std::int64_t recorded, Time earliest, Time latest) const {
  const auto bound = [this](Time time) { return time.time_since_epoch() - clock_offset_; };
  const auto time = std::max(std::min(Duration(recorded), bound(latest)), bound(earliest));
  return Time(time + clock_offset_);
}

Time LaneAccounting::posted_at(std::size_t local_rank, std::uint64_t call, Time now) const {
  const TimingRecord& entry =
      local_ranks_.control_segment().lane_area(local_rank).timing_ring[call % kTimingRingSize];
  return time_of(snapshot(entry.posted), ends_[call % kQueueDepth], now);
}

void LaneAccounting::record(std::uint64_t call, std::span<const std::uint64_t> read, Time now) {
  const shm::ControlSegment& control_segment = local_ranks_.control_segment();
  // The times are those of the first rank to finish. If every rank copied its whole input in at
  // once, none may have finished yet, and local rank 0's record describes the call.
  TimingRecord first{.ended = INT64_MAX};
  for (std::size_t local_rank = 0; local_rank < local_ranks_.size(); ++local_rank) {
    const bool has_finished = finished(local_rank) > call;
    const TimingRecord entry =
        snapshot(control_segment.lane_area(local_rank).timing_ring[call % kTimingRingSize]);
    if (has_finished && entry.ended < first.ended) {
      first = entry;
    } else if (local_rank == 0) {
      first = {entry.collective, entry.bytes, entry.posted, INT64_MAX, INT64_MAX, 0};
    }
  }
  const shm::CallInfo info{.op = op_of(first.collective),
                           .number = call,
                           .bytes = std::min(first.bytes, shm::kMaxBufferBytes)};

  Time& end = ends_[call % kQueueDepth];
  Time ended = time_of(first.ended, end, now);
  for (std::size_t local_rank = 0; local_rank < arrivals_.size(); ++local_rank) {
    // A rank publishes its lane header before it posts its entry, so the others may finish a call
    // that it has yet to post.
    const bool has_posted = control_segment.submission_queue(local_rank).posted.load() > call;
    arrivals_[local_rank] = has_posted ? posted_at(local_rank, call, now) : ended;
    if (read[local_rank] <= call) stats_.note_posted(local_rank, info, arrivals_[local_rank]);
  }
  const auto [earliest, latest] = std::ranges::minmax_element(arrivals_);
  // For a call whose data is inline in the lane headers, a rank records its own arrival as the end,
  // which may be before the last arrival.
  ended = std::max(ended, *latest);
  for (std::size_t local_rank = 0; local_rank < arrivals_.size(); ++local_rank) {
    stats_.add_lateness(local_rank, *earliest, arrivals_[local_rank]);
  }

  // A rank may leave an asynchronous call alone for long. That holds nobody up, so it does not
  // count as the call's time.
  const std::int64_t work = (ended - time_of(first.began, *latest, ended)).count();
  const std::int64_t reducing = std::clamp<std::int64_t>(first.reducing, 0, work);
  shm::TraceEntry entry{info, earliest->time_since_epoch().count()};
  const auto add = [&](shm::Phase phase, std::int64_t time) {
    entry.phases[static_cast<std::size_t>(phase)] += time;
    entry.duration += time;
  };
  add(shm::Phase::kWaiting, (*latest - *earliest).count());
  add(shm::Phase::kReducing, reducing);
  add(info.bytes != 0 ? shm::Phase::kCopying : shm::Phase::kQueueing, work - reducing);
  entry.rank = static_cast<std::int32_t>(latest - arrivals_.begin());
  end = *earliest + Duration(entry.duration);
  Time second_last = *latest;
  if ((*latest - *earliest).count() >= shm::TraceEntry::kLeastLateness) {
    entry.held_up = local_ranks_.take_time_held_up(entry.rank);
    second_last = *earliest;
    for (const Time& arrival : arrivals_) {
      if (&arrival != &*latest) second_last = std::max(second_last, arrival);
    }
  }
  stats_.complete(entry, *earliest, second_last, *latest);
  if (info.op != shm::Op::kUnknown) metrics_.record(entry);
}

// The other ranks have done all that they can, so the ranks that they wait for have done the least.
std::vector<std::size_t> LaneAccounting::stalled(std::uint64_t call, Time since) const {
  std::vector<std::uint64_t> stages(local_ranks_.size());
  for (std::size_t local_rank = 0; local_rank < stages.size(); ++local_rank) {
    shm::LaneArea& area = local_ranks_.control_segment().lane_area(local_rank);
    if (area.moved.load() > (since.time_since_epoch() - clock_offset_).count()) return {};
    for (const auto& chunks : area.chunks) stages[local_rank] += chunks.load();
    if (shm::LaneHeader::state_in(area.lane_header(call).stamp.load()) == shm::LaneState::kCopiedIn)
      stages[local_rank] = UINT64_MAX;
  }
  const auto [fewest, most] = std::ranges::minmax(stages);
  std::vector<std::size_t> laggards;
  for (std::size_t local_rank = 0; local_rank < stages.size() && fewest != most; ++local_rank) {
    if (stages[local_rank] == fewest) laggards.push_back(local_rank);
  }
  return laggards;
}

}  // namespace huddle::daemon
