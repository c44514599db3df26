#include "libclient/lane/lane.h"

#include <sched.h>

#include <bit>

#include "base/machine.h"

namespace huddle::client {

using shm::LaneHeader;
using shm::LaneState;

Lane::Lane(RankContext& station, bool is_on)
    : station_(station), is_on_(is_on), clock_offset_(clock_offset()) {
  if (!station.control_segment.has_lane()) return;
  const std::size_t ranks = station.roster.ranks.size();
  peers_.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank)
    peers_.push_back({station.control_segment.lane_area(rank)});
  own_ = &station.control_segment.lane_area(station.seat_number);
  slots_.resize(ranks);
  scales_.resize(ranks);
}

bool Lane::has_room_for(const Call& call) {
  if (own_ == nullptr || station_.closure() ||
      call.number < station_.completion_queue.completed.load() + shm::kTimingRingSize) {
    return true;
  }
  station_.ring();
  return false;
}

Time Lane::lane_header(Call& call, bool is_oldest) {
  if (own_ == nullptr || station_.closure()) return Clock::now();
  if (is_on_ && LaneSchedule::suits(call)) {
    call.crossing.emplace(call, station_.rank, static_cast<int>(peers_.size()),
                          station_.control_segment.slot_bytes(), writer_);
    return offer(call, is_oldest);
  }
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  own_->lane_header(call.number)
      .stamp.store(LaneHeader::stamp_of(call.number, cpu_, LaneState::kDeclined),
                   std::memory_order_release);
  return Clock::now();
}

Time Lane::offer(Call& call, bool is_oldest) {
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  LaneSchedule& crossing = *call.crossing;
  crossing.offer = LaneState::kWilling;
  crossing.has_looked = false;
  auto word = std::bit_cast<decltype(LaneHeader::word)>(call.scale);
  if (crossing.pieces() == 0) {
    crossing.give(call, 0, word.data());
    crossing.offer = LaneState::kCopiedIn;
  } else if (is_oldest && is_free(first_piece_)) {
    // If the call turns out to be the daemon's, nobody reads the slot, and the next one reuses it.
    crossing.give(call, 0,
                  station_.control_segment.lane_slot(station_.seat_number, first_piece_) +
                      crossing.offset_of(first_piece_));
    const bool is_all = crossing.pieces() == 1 && !crossing.is_shared_out();
    crossing.offer = is_all ? LaneState::kCopiedIn : LaneState::kBegun;
  }
  // All at once, because other ranks are polling this line and take it away each time.
  LaneHeader& lane_header = own_->lane_header(call.number);
  lane_header.signature = crossing.signature();
  lane_header.word = word;
  lane_header.stamp.store(LaneHeader::stamp_of(call.number, cpu_, crossing.offer),
                          std::memory_order_release);

  const Time now = Clock::now();
  shm::TimingRecord& entry = own_->timing_ring[call.number % shm::kTimingRingSize];
  entry.collective = call.signature.collective;
  entry.bytes = call.shape.bytes();
  entry.posted = on_board(now);
  // To read the clock again would add a tenth to the time of a small call.
  entry.began = is_oldest && call.is_awaited ? entry.posted : 0;
  return now;
}

std::optional<shm::LaneVote> Lane::count_headers(const Call& call) {
  shm::LaneVote vote;
  for (Peer& peer : peers_) {
    const LaneHeader& lane_header = peer.seat.lane_header(call.number);
    const std::uint64_t stamp = lane_header.stamp.load(std::memory_order_acquire);
    if (LaneHeader::is_for(stamp, call.number)) {
      peer.cpu = LaneHeader::cpu_in(stamp);
      vote.add(LaneHeader::state_in(stamp), lane_header.signature == call.crossing->signature());
    } else if (!watched_.needs_this_cpu) {
      watched_ = {&lane_header.stamp, stamp, peer.cpu == cpu_ || peer.cpu == UINT16_MAX};
    }
  }
  if (watched_.word == nullptr) return vote;
  return std::nullopt;
}

void Lane::begin(const Call& call, const shm::LaneVote& vote) {
  has_begun_ = true;
  is_given_ = vote.is_copied_in;
  passed_ = {};
  shm::TimingRecord& entry = own_->timing_ring[call.number % shm::kTimingRingSize];
  if (entry.began == 0) entry.began = on_board(Clock::now());
  entry.reducing = is_given_ && call.crossing->folds_in(shm::kCopyOut) ? INT64_MAX : 0;
  if (call.crossing->pieces() == 0) return;

  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    Peer& peer = peers_[rank];
    const LaneHeader& lane_header = peer.seat.lane_header(call.number);
    scales_[rank] = std::bit_cast<double>(lane_header.word);
    if (LaneHeader::state_in(lane_header.stamp.load(std::memory_order_relaxed)) ==
        LaneState::kWilling)
      continue;
    peer.chunks[shm::kCopyIn] = first_piece_ + 1;
    peer.chunks[shm::kCopyOut] = first_piece_;
  }
  if (call.crossing->offer == LaneState::kWilling) return;
  passed_[shm::kCopyIn] = 1;
  own_->chunks[shm::kCopyIn].store(first_piece_ + 1, std::memory_order_release);
}

Lane::Outcome Lane::advance(Call& call, Lock& lock) {
  watched_ = {};
  const LaneSchedule& crossing = *call.crossing;
  if (!has_begun_) {
    const std::optional<shm::LaneVote> vote = count_headers(call);
    if (!vote) return Outcome::kWaiting;
    if (!vote->is_for_lane) return Outcome::kRefused;
    begin(call, *vote);
  }
  if (is_given_) {
    take_given(call);
  } else if (passed_[shm::kCopyOut] < crossing.pieces()) {
    const std::optional<shm::Stage> stage = next_stage(crossing);
    if (!stage) return Outcome::kWaiting;
    run_stage(call, *stage, lock);
    watched_ = {};
  }
  return passed_[shm::kCopyOut] >= crossing.pieces() ? Outcome::kCrossed : Outcome::kMoved;
}

bool Lane::dash(const Call& call, Time now, Time until) {
  const shm::EventCount& events = station_.completion_queue.events;
  for (const std::uint32_t seen = events.current();;) {
    watched_ = {};
    if (const std::optional<shm::LaneVote> vote = count_headers(call)) {
      if (!vote->is_copied_in) return false;
      begin(call, *vote);
      take_given(call);
      return true;
    }
    const shm::WatchedWord watched = take_watched_word();
    if (!events.spin(seen, watched, now, until) || !watched.is_over()) return false;
  }
}

void Lane::take_given(const Call& call) {
  const LaneSchedule& crossing = *call.crossing;
  if (std::exchange(passed_[shm::kCopyOut], 1) != 0) return;
  if (crossing.pieces() != 0) {
    move(call, shm::kCopyOut, 0);
    publish(shm::kCopyOut, 0);
    return;
  }
  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    slots_[rank] = peers_[rank].seat.lane_header(call.number).word.data();
  }
  crossing.receive(call, shm::kCopyOut, 0, {.all = slots_}, {});
}

// The oldest piece comes first, while it is still in the cache.
std::optional<shm::Stage> Lane::next_stage(const LaneSchedule& crossing) {
  const auto may_follow = [this](shm::Stage stage, shm::Stage before) {
    return passed_[stage] < passed_[before] &&
           have_passed(before, first_piece_ + passed_[stage] + 1);
  };
  if (may_follow(shm::kCopyOut, crossing.is_shared_out() ? shm::kReduceScatter : shm::kCopyIn)) {
    return shm::kCopyOut;
  }
  if (crossing.is_shared_out() && may_follow(shm::kReduceScatter, shm::kCopyIn))
    return shm::kReduceScatter;
  if (passed_[shm::kCopyIn] < crossing.pieces() && is_free(first_piece_ + passed_[shm::kCopyIn])) {
    return shm::kCopyIn;
  }
  // Any rank that shares this CPU may have a stage to do meanwhile.
  watched_.needs_this_cpu = std::count_if(peers_.begin(), peers_.end(),
                                          [&](const Peer& it) { return it.cpu == cpu_; }) > 1;
  return std::nullopt;
}

bool Lane::have_passed(shm::Stage stage, std::uint64_t end) {
  for (Peer& peer : peers_) {
    if (&peer.seat == own_ || peer.chunks[stage] >= end) continue;
    const std::uint64_t passed = peer.seat.pieces[stage].load(std::memory_order_acquire);
    if (passed >= end) {
      peer.chunks[stage] = passed;
      continue;
    }
    if (watched_.word == nullptr) watched_ = {&peer.seat.pieces[stage], passed};
    return false;
  }
  return true;
}

void Lane::run_stage(const Call& call, shm::Stage stage, Lock& lock) {
  const std::uint32_t piece = passed_[stage]++;
  const Time start = Clock::now();
  station_.unlocked(lock, [&] { move(call, stage, piece); });
  own_->moved.store(on_board(start), std::memory_order_relaxed);
  publish(stage, piece);
  if (call.crossing->folds_in(stage)) {
    own_->timing_ring[call.number % shm::kTimingRingSize].reducing +=
        (Clock::now() - start).count();
  }
}

void Lane::move(const Call& call, shm::Stage stage, std::uint32_t piece) {
  const shm::ControlSegment& control_segment = station_.control_segment;
  const std::uint64_t number = first_piece_ + piece;
  const std::size_t offset = call.crossing->offset_of(number);
  std::byte* own = control_segment.lane_slot(station_.seat_number, number) + offset;
  if (stage == shm::kCopyIn) return call.crossing->give(call, piece, own);
  for (std::size_t rank = 0; rank < slots_.size(); ++rank) {
    slots_[rank] = control_segment.lane_slot(rank, number) + offset;
  }
  call.crossing->receive(call, stage, piece, {own, slots_}, scales_);
}

void Lane::publish(shm::Stage stage, std::uint32_t piece) {
  own_->chunks[stage].store(first_piece_ + piece + 1);
  station_.completion_queue.events.wake_watchers();
}

void Lane::finish(const Call& call) {
  first_piece_ += call.crossing->pieces();
  has_begun_ = false;
  shm::TimingRecord& entry = own_->timing_ring[call.number % shm::kTimingRingSize];
  // To take a result from the bids is hardly more work than to read the clock.
  entry.ended = call.crossing->is_inline() ? entry.began : on_board(Clock::now());
  own_->finished.store(call.number + 1, std::memory_order_release);
  // The daemon counts calls in batches, and sleeps in between.
  constexpr std::uint64_t kBatch = shm::kTimingRingSize / 2;
  if (station_.seat_number == 0 && call.number % kBatch == kBatch - 1) station_.ring();
}

}  // namespace huddle::client
