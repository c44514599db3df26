#include "daemon/session/lane_accounting.h"

#include <algorithm>

namespace huddle::daemon {

using shm::kQueueDepth;
using shm::TimingRecord;
using Stamp = shm::LaneHeader::Stamp;

namespace {

static_assert(CallLog::kMaxEntries == shm::kTimingRingSize / 2);

std::uint64_t bytes_in(std::uint64_t what) {
  return std::min(TimingRecord::bytes_in(what), shm::kMaxBufferBytes);
}

/// What the time of a call counts as, apart from waiting and reducing.
shm::Phase phase_of_rest(std::uint64_t bytes) {
  return bytes != 0 ? shm::Phase::kCopying : shm::Phase::kQueueing;
}

}  // namespace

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
      local_ranks_.control_segment().lane_area(local_rank).timing_ring[call & (ring_size_ - 1)];
  return local_ranks_.time_of(snapshot(entry.posted), ends_[call % kQueueDepth], now);
}

void LaneAccounting::add(std::uint64_t first, std::uint64_t end) {
  if (backlog() == 0) first_ = first;
  end_ = end;
  if (backlog() > ring_size_ / 2) record(end - ring_size_ / 2);
}

void LaneAccounting::record(std::uint64_t end) {
  if (end == first_) return;
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  for (std::size_t local_rank = 0; local_rank < ranks_.size(); ++local_rank) {
    const std::uint64_t has_finished = finished(local_rank);
    ranks_[local_rank] = {
        segment.lane_area(local_rank).timing_ring.data(),
        std::max(has_finished, segment.submission_queue(local_rank).posted.load()), has_finished};
  }
  const Time now = Clock::now();
  // The log has room for all calls of a group whose rings are shorter than it.
  const bool logs = end == end_ || ring_size_ < shm::kTimingRingSize;
  shm::CallSums* sums = nullptr;
  std::uint64_t what = 0;
  for (std::uint64_t call = std::exchange(first_, end); call < end; ++call) {
    const Times times = times_of(call, now);
    if (sums == nullptr || times.what != what) sums = &sums_of(what = times.what);
    const std::uint64_t bytes = bytes_in(what);
    const std::int64_t waiting = (times.last - times.first).count();
    sums->count(bytes, waiting + times.work);
    sums->add_time(shm::Phase::kWaiting, waiting);
    sums->add_time(shm::Phase::kReducing, times.reducing);
    sums->add_time(phase_of_rest(bytes), times.work - times.reducing);
    for (std::size_t local_rank = 0; local_rank < arrivals_.size(); ++local_rank) {
      stats_.add_lateness(local_rank, times.first, arrivals_[local_rank]);
    }
    if (logs) log(times);
  }
  if (!logs) stats_.skip_to(end);

  for (const Series& series : series_) {
    stats_.add_lane_calls(series.sums);
    if (series.op == shm::Op::kUnknown) continue;
    metrics_.record_lane_calls(series.op, series.size_class, series.sums);
  }
  series_.clear();
}

// Which rank comes first is a toss-up, so this has no branch that depends on it.
[[gnu::always_inline]] inline LaneAccounting::Times LaneAccounting::times_of(std::uint64_t call,
                                                                             Time now) {
  const std::size_t place = call & (ring_size_ - 1);
  Time& end = ends_[call % kQueueDepth];
  // The times are those of the first rank to finish. If every rank copied its whole input in at
  // once, none may have finished yet.
  static constexpr TimingRecord kUnfinished{.began = INT64_MAX, .ended = INT64_MAX};
  const TimingRecord* first = &kUnfinished;
  std::int64_t first_end = INT64_MAX;
  const TimingRecord* lowest = &kUnfinished;
  for (std::size_t local_rank = ranks_.size(); local_rank-- > 0;) {
    const Rank& rank = ranks_[local_rank];
    const TimingRecord* record = rank.ring + place;
    const std::int64_t its_end = rank.finished > call ? read_once(record->ended) : INT64_MAX;
    first = its_end <= first_end && rank.finished > call ? record : first;
    first_end = std::min(first_end, its_end);
    lowest = rank.posted > call ? record : lowest;
  }
  const Time ended = local_ranks_.time_of(first_end, end, now);

  Times times{read_once(lowest->what), kNever};
  Time* arrival = arrivals_.data();
  for (const Rank& rank : ranks_) {
    // A rank publishes its lane header before it posts its entry, so the others may finish a call
    // that it has yet to post.
    const Time when = rank.posted > call
                          ? local_ranks_.time_of(read_once(rank.ring[place].posted), end, now)
                          : ended;
    times.first = std::min(times.first, when);
    times.last = std::max(times.last, when);
    *arrival++ = when;
  }
  // For a call whose data is inline in the lane headers, a rank records its own arrival as the end,
  // which may be before the last arrival. And a rank may leave an asynchronous call alone for long.
  // That holds nobody up, so it does not count as the call's time.
  const Time began = local_ranks_.time_of(read_once(first->began), times.last, ended);
  times.work = std::max<std::int64_t>((ended - began).count(), 0);
  times.reducing = std::min(std::max<std::int64_t>(read_once(first->reducing), 0), times.work);
  end = times.last + Duration(times.work);
  return times;
}

shm::CallSums& LaneAccounting::sums_of(std::uint64_t what) {
  const shm::Op op = op_of(TimingRecord::collective_in(what));
  const std::size_t size_class = shm::size_class_of(bytes_in(what));
  for (Series& series : series_) {
    if (series.op == op && series.size_class == size_class) return series.sums;
  }
  return series_.emplace_back(Series{op, size_class}).sums;
}

void LaneAccounting::log(const Times& times) {
  const std::int64_t waiting = (times.last - times.first).count();
  shm::TraceEntry entry{
      {.op = op_of(TimingRecord::collective_in(times.what)), .bytes = bytes_in(times.what)},
      times.first.time_since_epoch().count(),
      waiting + times.work};
  entry.phases[index(shm::Phase::kWaiting)] = waiting;
  entry.phases[index(shm::Phase::kReducing)] = times.reducing;
  entry.phases[index(phase_of_rest(entry.bytes))] = times.work - times.reducing;
  entry.rank = static_cast<std::int32_t>(std::ranges::max_element(arrivals_) - arrivals_.begin());
  if (waiting >= shm::TraceEntry::kLeastLateness) {
    entry.held_up = local_ranks_.take_time_held_up(entry.rank);
  }
  stats_.complete_in_lane(entry, arrivals_);
}

bool LaneAccounting::has_header(std::size_t place, std::uint64_t call) const {
  return Stamp::is_published(local_ranks_.control_segment().lane_header(place, call).stamp.load(),
                             call);
}

// A rank that finds what it awaits just before it would sleep leaves its word set.
bool LaneAccounting::is_blocked(std::size_t local_rank) const {
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  const auto [stage, count] = shm::unpack_awaited(segment.awaited(local_rank).load());
  if (count == 0) return false;
  if (stage == shm::kStages) return !has_header(segment.lane_root(), count - 1);
  return segment.lane_progress(segment.lane_root()).chunks[stage].load() < count;
}

std::vector<std::size_t> LaneAccounting::withholding_headers(std::uint64_t call) const {
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  if (!segment.has_lane_tree() || has_header(segment.lane_root(), call)) return {};
  std::vector<std::size_t> ranks;
  for (std::size_t local_rank = 0; local_rank < local_ranks_.size(); ++local_rank) {
    if (segment.lane_progress(local_rank).is_carrying.load() != 0 ||
        (!has_header(local_rank, call) && !is_blocked(local_rank))) {
      ranks.push_back(local_rank);
    }
  }
  return ranks;
}

// The other ranks have done all that they can. So the ranks that they wait for have done the least
// or, in a tree, are not asleep waiting for anything.
std::vector<std::size_t> LaneAccounting::stalled(std::uint64_t call, Time since) const {
  const shm::ControlSegment& segment = local_ranks_.control_segment();
  std::vector<std::uint64_t> stages(local_ranks_.size());
  for (std::size_t local_rank = 0; local_rank < stages.size(); ++local_rank) {
    const shm::LaneProgress& progress = segment.lane_progress(local_rank);
    if (local_ranks_.time_of(progress.moved.load(), since, Clock::now()) > since) return {};
    for (const auto& chunks : progress.chunks) stages[local_rank] += chunks.load();
    if (segment.has_lane_tree()) stages[local_rank] = is_blocked(local_rank) ? UINT64_MAX : 0;
    const std::uint64_t stamp = segment.lane_header(local_rank, call).stamp.load();
    if (Stamp::is_for(stamp, call) && Stamp::unpack(stamp).state == shm::LaneState::kCopiedIn &&
        progress.is_carrying.load() == 0) {
      stages[local_rank] = UINT64_MAX;
    }
  }
  const auto [fewest, most] = std::ranges::minmax(stages);
  std::vector<std::size_t> laggards;
  for (std::size_t local_rank = 0; local_rank < stages.size() && fewest != most; ++local_rank) {
    if (stages[local_rank] == fewest) laggards.push_back(local_rank);
  }
  return laggards;
}

}  // namespace huddle::daemon
