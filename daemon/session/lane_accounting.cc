#include "daemon/session/lane_accounting.h"

#include <algorithm>

#include "base/machine.h"

namespace huddle::daemon {

using shm::kQueueDepth;
using shm::kTimingRingSize;
using shm::TimingRecord;

LaneAccounting::LaneAccounting(const LocalRanks& seating)
    : seating_(seating), clock_offset_(clock_offset()), arrivals_(seating.size()) {
  ends_.fill(seating.stats.founded());
}

std::uint64_t LaneAccounting::finished(std::size_t seat) const {
  return seating_.control_segment.has_lane()
             ? seating_.control_segment.lane_area(seat).finished.load()
             : 0;
}

std::uint64_t LaneAccounting::finished() const {
  std::uint64_t most = 0;
  for (std::size_t seat = 0; seat < seating_.size(); ++seat) most = std::max(most, finished(seat));
  return most;
}

Time LaneAccounting::time_of(std::int64_t on_board, Time earliest, Time latest) const {
  const auto bound = [this](Time time) { return time.time_since_epoch() - clock_offset_; };
  const auto time = std::max(std::min(Duration(on_board), bound(latest)), bound(earliest));
  return Time(time + clock_offset_);
}

Time LaneAccounting::posted_at(std::size_t seat, std::uint64_t call, Time now) const {
  const TimingRecord& entry =
      seating_.control_segment.lane_area(seat).timing_ring[call % kTimingRingSize];
  return time_of(snapshot(entry.posted), ends_[call % kQueueDepth], now);
}

void LaneAccounting::record(std::uint64_t call, std::span<const std::uint64_t> read, Time now) {
  const shm::ControlSegment& control_segment = seating_.control_segment;
  // The first rank to have its result speaks for all. A call that was given whole may have none.
  TimingRecord first{.ended = INT64_MAX};
  for (std::size_t seat = 0; seat < seating_.size(); ++seat) {
    const bool has_finished = finished(seat) > call;
    const TimingRecord entry =
        snapshot(control_segment.lane_area(seat).timing_ring[call % kTimingRingSize]);
    if (has_finished && entry.ended < first.ended) {
      first = entry;
    } else if (seat == 0) {
      first = {entry.collective, entry.bytes, entry.posted, INT64_MAX, INT64_MAX, 0};
    }
  }
  const shm::CallInfo deed{.op = op_of(first.collective),
                           .number = call,
                           .bytes = std::min(first.bytes, shm::kMaxBufferBytes)};

  GroupStats& stats = seating_.stats;
  Time& end = ends_[call % kQueueDepth];
  Time ended = time_of(first.ended, end, now);
  for (std::size_t seat = 0; seat < arrivals_.size(); ++seat) {
    // A rank bids before it posts, so the others may finish a call that it has yet to post.
    const bool has_posted = control_segment.submission_queue(seat).posted.load() > call;
    arrivals_[seat] = has_posted ? posted_at(seat, call, now) : ended;
    if (read[seat] <= call) stats.note(seat, deed, arrivals_[seat]);
  }
  const auto [earliest, latest] = std::ranges::minmax_element(arrivals_);
  // A call that lay in the bids gives its rank's arrival as its end.
  ended = std::max(ended, *latest);
  for (std::size_t seat = 0; seat < arrivals_.size(); ++seat) {
    stats.add_lateness(seat, *earliest, arrivals_[seat]);
  }

  // A rank may leave a call alone for long, but that holds nobody up and is not the call's time.
  const std::int64_t work = (ended - time_of(first.began, *latest, ended)).count();
  const std::int64_t reducing = std::clamp<std::int64_t>(first.reducing, 0, work);
  shm::TraceEntry entry{deed, earliest->time_since_epoch().count()};
  const auto add = [&](shm::Phase phase, std::int64_t time) {
    entry.phases[static_cast<std::size_t>(phase)] += time;
    entry.duration += time;
  };
  add(shm::Phase::kWaiting, (*latest - *earliest).count());
  add(shm::Phase::kReducing, reducing);
  add(deed.bytes != 0 ? shm::Phase::kCopying : shm::Phase::kQueueing, work - reducing);
  entry.rank = static_cast<std::int32_t>(latest - arrivals_.begin());
  end = *earliest + Duration(entry.duration);
  stats.complete(entry, *earliest, *latest);
  if (deed.op != shm::Op::kUnknown) seating_.metrics.record(entry);
}

// The others have done all that they can, which is more than the one that they wait for has.
std::vector<std::size_t> LaneAccounting::stalled(std::uint64_t call, Time since) const {
  std::vector<std::uint64_t> stages(seating_.size());
  for (std::size_t seat = 0; seat < stages.size(); ++seat) {
    shm::LaneArea& place = seating_.control_segment.lane_area(seat);
    if (place.moved.load() > (since.time_since_epoch() - clock_offset_).count()) return {};
    for (const auto& chunks : place.chunks) stages[seat] += chunks.load();
    if (shm::LaneHeader::state_in(place.lane_header(call).stamp.load()) ==
        shm::LaneState::kCopiedIn)
      stages[seat] = UINT64_MAX;
  }
  const auto [fewest, most] = std::ranges::minmax(stages);
  std::vector<std::size_t> seats;
  for (std::size_t seat = 0; seat < stages.size() && fewest != most; ++seat) {
    if (stages[seat] == fewest) seats.push_back(seat);
  }
  return seats;
}

}  // namespace huddle::daemon
