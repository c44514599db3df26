#include "libclient/lane/lane.h"

#include <sched.h>

#include <bit>

#include "base/machine.h"

namespace huddle::client {

using shm::LaneHeader;
using shm::LaneState;

Lane::Lane(RankQueues& queues, UnlockedWork& unlocked_work, bool is_on)
    : queues_(queues), unlocked_work_(unlocked_work), is_on_(is_on), clock_offset_(clock_offset()) {
  if (!queues_.segment().has_lane()) return;
  const std::size_t ranks = queues.local_ranks();
  peers_.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank)
    peers_.push_back({queues_.segment().lane_area(rank)});
  own_ = &queues_.segment().lane_area(queues_.local_rank());
  slots_.resize(ranks);
  scales_.resize(ranks);
}

Time Lane::publish_header(const CollectiveCall& call, std::optional<LaneSchedule>& schedule,
                          bool is_oldest) {
  if (own_ == nullptr) return Clock::now();
  if (is_on_ && LaneSchedule::suits(call)) {
    schedule.emplace(call, static_cast<int>(queues_.local_rank()), static_cast<int>(peers_.size()),
                     queues_.segment().slot_bytes(), writer_);
    return publish_scheduled(call, *schedule, is_oldest);
  }
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  own_->lane_header(call.number)
      .stamp.store(LaneHeader::stamp_of(call.number, cpu_, LaneState::kDeclined),
                   std::memory_order_release);
  return Clock::now();
}

Time Lane::publish_scheduled(const CollectiveCall& call, LaneSchedule& schedule, bool is_oldest) {
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  schedule.state = LaneState::kWilling;
  schedule.has_polled = false;
  auto word = std::bit_cast<decltype(LaneHeader::word)>(call.scale);
  if (schedule.chunks() == 0) {
    schedule.copy_in(call, 0, word.data());
    schedule.state = LaneState::kCopiedIn;
  } else if (is_oldest && is_free(first_chunk_)) {
    // If the call turns out to be the daemon's, nobody reads the slot, and the next one reuses it.
    schedule.copy_in(call, 0,
                     queues_.segment().lane_slot(queues_.local_rank(), first_chunk_) +
                         schedule.offset_of(first_chunk_));
    const bool is_complete = schedule.chunks() == 1 && !schedule.has_reduce_scatter();
    schedule.state = is_complete ? LaneState::kCopiedIn : LaneState::kBegun;
  }
  // The header is written in one burst, because other ranks are polling its cache line, and each of
  // their reads takes the line away from this core.
  LaneHeader& header = own_->lane_header(call.number);
  header.signature = schedule.signature();
  header.word = word;
  header.stamp.store(LaneHeader::stamp_of(call.number, cpu_, schedule.state),
                     std::memory_order_release);

  const Time now = Clock::now();
  shm::TimingRecord& record = own_->timing_ring[call.number % shm::kTimingRingSize];
  record.collective = call.signature.collective;
  record.bytes = call.shape.bytes();
  record.posted = to_shared_clock(now);
  // Reading the clock again would add a tenth to the time of a small call.
  record.began = is_oldest && call.is_awaited ? record.posted : 0;
  return now;
}

std::optional<shm::LaneVote> Lane::count_headers(const CollectiveCall& call,
                                                 const LaneSchedule& schedule) {
  shm::LaneVote vote;
  for (Peer& peer : peers_) {
    const LaneHeader& header = peer.area.lane_header(call.number);
    const std::uint64_t stamp = header.stamp.load(std::memory_order_acquire);
    if (LaneHeader::is_for(stamp, call.number)) {
      peer.cpu = LaneHeader::cpu_in(stamp);
      vote.add(LaneHeader::state_in(stamp), header.signature == schedule.signature());
    } else if (!watched_.needs_this_cpu) {
      watched_ = {&header.stamp, stamp, peer.cpu == cpu_ || peer.cpu == UINT16_MAX};
    }
  }
  if (watched_.word == nullptr) return vote;
  return std::nullopt;
}

void Lane::begin(const CollectiveCall& call, const LaneSchedule& schedule,
                 const shm::LaneVote& vote) {
  has_begun_ = true;
  is_copied_in_ = vote.is_copied_in;
  passed_ = {};
  shm::TimingRecord& record = own_->timing_ring[call.number % shm::kTimingRingSize];
  if (record.began == 0) record.began = to_shared_clock(Clock::now());
  record.reducing = is_copied_in_ && schedule.folds_in(shm::kCopyOut) ? INT64_MAX : 0;
  if (schedule.chunks() == 0) return;

  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    Peer& peer = peers_[rank];
    const LaneHeader& header = peer.area.lane_header(call.number);
    scales_[rank] = std::bit_cast<double>(header.word);
    if (LaneHeader::state_in(header.stamp.load(std::memory_order_relaxed)) == LaneState::kWilling)
      continue;
    // The header says that the peer has finished all earlier calls and copied its first chunk in.
    peer.chunks[shm::kCopyIn] = first_chunk_ + 1;
    peer.chunks[shm::kCopyOut] = first_chunk_;
  }
  if (schedule.state == LaneState::kWilling) return;
  passed_[shm::kCopyIn] = 1;
  own_->chunks[shm::kCopyIn].store(first_chunk_ + 1, std::memory_order_release);
}

Lane::Outcome Lane::advance(const CollectiveCall& call, const LaneSchedule& schedule, Lock& lock) {
  watched_ = {};
  if (!has_begun_) {
    const std::optional<shm::LaneVote> vote = count_headers(call, schedule);
    if (!vote) return Outcome::kWaiting;
    if (!vote->is_for_lane) return Outcome::kForDaemon;
    begin(call, schedule, *vote);
  }
  if (is_copied_in_) {
    copy_out_at_once(call, schedule);
  } else if (passed_[shm::kCopyOut] < schedule.chunks()) {
    const std::optional<shm::Stage> stage = next_stage(schedule);
    if (!stage) return Outcome::kWaiting;
    run_stage(call, schedule, *stage, lock);
    watched_ = {};
  }
  return passed_[shm::kCopyOut] >= schedule.chunks() ? Outcome::kDone : Outcome::kProgressed;
}

bool Lane::try_complete(const CollectiveCall& call, const LaneSchedule& schedule, Time now,
                        Time until) {
  const shm::EventCount& events = queues_.events();
  for (const std::uint32_t seen = events.current();;) {
    watched_ = {};
    if (const std::optional<shm::LaneVote> vote = count_headers(call, schedule)) {
      if (!vote->is_copied_in) return false;
      begin(call, schedule, *vote);
      copy_out_at_once(call, schedule);
      return true;
    }
    const shm::WatchedWord watched = take_watched_word();
    if (!events.spin(seen, watched, now, until) || !watched.is_over()) return false;
  }
}

void Lane::copy_out_at_once(const CollectiveCall& call, const LaneSchedule& schedule) {
  if (std::exchange(passed_[shm::kCopyOut], 1) != 0) return;
  if (schedule.chunks() != 0) {
    move_data(call, schedule, shm::kCopyOut, 0);
    publish_progress(shm::kCopyOut, 0);
    return;
  }
  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    slots_[rank] = peers_[rank].area.lane_header(call.number).word.data();
  }
  schedule.receive(call, shm::kCopyOut, 0, {.all = slots_}, {});
}

// Later stages come first, so that the oldest chunk is finished while it is still in the cache.
std::optional<shm::Stage> Lane::next_stage(const LaneSchedule& schedule) {
  const auto may_follow = [this](shm::Stage stage, shm::Stage before) {
    return passed_[stage] < passed_[before] &&
           have_passed(before, first_chunk_ + passed_[stage] + 1);
  };
  if (may_follow(shm::kCopyOut,
                 schedule.has_reduce_scatter() ? shm::kReduceScatter : shm::kCopyIn)) {
    return shm::kCopyOut;
  }
  if (schedule.has_reduce_scatter() && may_follow(shm::kReduceScatter, shm::kCopyIn))
    return shm::kReduceScatter;
  if (passed_[shm::kCopyIn] < schedule.chunks() && is_free(first_chunk_ + passed_[shm::kCopyIn])) {
    return shm::kCopyIn;
  }
  // Any rank that shares this CPU may have a stage to do meanwhile.
  watched_.needs_this_cpu = std::count_if(peers_.begin(), peers_.end(),
                                          [&](const Peer& it) { return it.cpu == cpu_; }) > 1;
  return std::nullopt;
}

bool Lane::have_passed(shm::Stage stage, std::uint64_t end) {
  for (Peer& peer : peers_) {
    if (&peer.area == own_ || peer.chunks[stage] >= end) continue;
    const std::uint64_t passed = peer.area.chunks[stage].load(std::memory_order_acquire);
    if (passed >= end) {
      peer.chunks[stage] = passed;
      continue;
    }
    if (watched_.word == nullptr) watched_ = {&peer.area.chunks[stage], passed};
    return false;
  }
  return true;
}

void Lane::run_stage(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                     Lock& lock) {
  const std::uint32_t chunk = passed_[stage]++;
  const Time start = Clock::now();
  unlocked_work_.run(lock, [&] { move_data(call, schedule, stage, chunk); });
  own_->moved.store(to_shared_clock(start), std::memory_order_relaxed);
  publish_progress(stage, chunk);
  if (schedule.folds_in(stage)) {
    own_->timing_ring[call.number % shm::kTimingRingSize].reducing +=
        (Clock::now() - start).count();
  }
}

void Lane::move_data(const CollectiveCall& call, const LaneSchedule& schedule, shm::Stage stage,
                     std::uint32_t chunk) {
  const shm::ControlSegment& control_segment = queues_.segment();
  const std::uint64_t number = first_chunk_ + chunk;
  const std::size_t offset = schedule.offset_of(number);
  std::byte* own = control_segment.lane_slot(queues_.local_rank(), number) + offset;
  if (stage == shm::kCopyIn) return schedule.copy_in(call, chunk, own);
  for (std::size_t rank = 0; rank < slots_.size(); ++rank) {
    slots_[rank] = control_segment.lane_slot(rank, number) + offset;
  }
  schedule.receive(call, stage, chunk, {own, slots_}, scales_);
}

void Lane::publish_progress(shm::Stage stage, std::uint32_t chunk) {
  own_->chunks[stage].store(first_chunk_ + chunk + 1);
  queues_.events().wake_watchers();
}

void Lane::finish(const CollectiveCall& call, const LaneSchedule& schedule) {
  first_chunk_ += schedule.chunks();
  has_begun_ = false;
  shm::TimingRecord& record = own_->timing_ring[call.number % shm::kTimingRingSize];
  // Reducing inline data is hardly more work than reading the clock, so it is not timed.
  record.ended = schedule.is_inline() ? record.began : to_shared_clock(Clock::now());
  own_->finished.store(call.number + 1, std::memory_order_release);
  // The daemon reads the timing rings in batches, and sleeps in between.
  constexpr std::uint64_t kBatch = shm::kTimingRingSize / 2;
  if (queues_.local_rank() == 0 && call.number % kBatch == kBatch - 1) queues_.ring();
}

}  // namespace huddle::client
