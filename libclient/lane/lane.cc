#include "libclient/lane/lane.h"

#include <sched.h>

#include <bit>

#include "base/machine.h"

namespace huddle::client {

using shm::Bid;
using shm::Offer;

Lane::Lane(Station& station, bool is_on)
    : station_(station), is_on_(is_on), clock_offset_(clock_offset()) {
  if (!station.board.has_lane()) return;
  const std::size_t ranks = station.roster.ranks.size();
  peers_.reserve(ranks);
  for (std::size_t rank = 0; rank < ranks; ++rank)
    peers_.push_back({station.board.lane_seat(rank)});
  own_ = &station.board.lane_seat(station.seat_number);
  slots_.resize(ranks);
  scales_.resize(ranks);
}

bool Lane::has_room_for(const Call& call) {
  if (own_ == nullptr || station_.closure() ||
      call.number < station_.bulletin.completed.load() + shm::kJournalDepth) {
    return true;
  }
  station_.ring();
  return false;
}

Time Lane::bid(Call& call, bool is_oldest) {
  if (own_ == nullptr || station_.closure()) return Clock::now();
  if (is_on_ && Crossing::suits(call)) {
    call.crossing.emplace(call, station_.rank, static_cast<int>(peers_.size()),
                          station_.board.slot_bytes(), writer_);
    return offer(call, is_oldest);
  }
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  own_->bid(call.number)
      .stamp.store(Bid::stamp_of(call.number, cpu_, Offer::kDeclined), std::memory_order_release);
  return Clock::now();
}

Time Lane::offer(Call& call, bool is_oldest) {
  cpu_ = static_cast<std::uint16_t>(sched_getcpu());
  Crossing& crossing = *call.crossing;
  crossing.offer = Offer::kWilling;
  crossing.has_looked = false;
  auto word = std::bit_cast<decltype(Bid::word)>(call.scale);
  if (crossing.pieces() == 0) {
    crossing.give(call, 0, word.data());
    crossing.offer = Offer::kGiven;
  } else if (is_oldest && is_free(first_piece_)) {
    // If the call turns out to be the daemon's, nobody reads the slot, and the next one reuses it.
    crossing.give(call, 0,
                  station_.board.lane_slot(station_.seat_number, first_piece_) +
                      crossing.offset_of(first_piece_));
    const bool is_all = crossing.pieces() == 1 && !crossing.is_shared_out();
    crossing.offer = is_all ? Offer::kGiven : Offer::kBegun;
  }
  // All at once, because other ranks are polling this line and take it away each time.
  Bid& bid = own_->bid(call.number);
  bid.signature = crossing.signature();
  bid.word = word;
  bid.stamp.store(Bid::stamp_of(call.number, cpu_, crossing.offer), std::memory_order_release);

  const Time now = Clock::now();
  shm::JournalEntry& entry = own_->journal[call.number % shm::kJournalDepth];
  entry.collective = call.signature.collective;
  entry.bytes = call.shape.bytes();
  entry.posted = on_board(now);
  // To read the clock again would add a tenth to the time of a small call.
  entry.began = is_oldest && call.is_awaited ? entry.posted : 0;
  return now;
}

std::optional<shm::Ballot> Lane::count_bids(const Call& call) {
  shm::Ballot ballot;
  for (Peer& peer : peers_) {
    const Bid& bid = peer.seat.bid(call.number);
    const std::uint64_t stamp = bid.stamp.load(std::memory_order_acquire);
    if (Bid::is_for(stamp, call.number)) {
      peer.cpu = Bid::cpu_in(stamp);
      ballot.add(Bid::offer_in(stamp), bid.signature == call.crossing->signature());
    } else if (!vigil_.needs_this_cpu) {
      vigil_ = {&bid.stamp, stamp, peer.cpu == cpu_ || peer.cpu == UINT16_MAX};
    }
  }
  if (vigil_.word == nullptr) return ballot;
  return std::nullopt;
}

void Lane::begin(const Call& call, const shm::Ballot& ballot) {
  has_begun_ = true;
  is_given_ = ballot.is_given;
  passed_ = {};
  shm::JournalEntry& entry = own_->journal[call.number % shm::kJournalDepth];
  if (entry.began == 0) entry.began = on_board(Clock::now());
  entry.reducing = is_given_ && call.crossing->folds_in(shm::kTake) ? INT64_MAX : 0;
  if (call.crossing->pieces() == 0) return;

  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    Peer& peer = peers_[rank];
    const Bid& bid = peer.seat.bid(call.number);
    scales_[rank] = std::bit_cast<double>(bid.word);
    if (Bid::offer_in(bid.stamp.load(std::memory_order_relaxed)) == Offer::kWilling) continue;
    peer.pieces[shm::kGive] = first_piece_ + 1;
    peer.pieces[shm::kTake] = first_piece_;
  }
  if (call.crossing->offer == Offer::kWilling) return;
  passed_[shm::kGive] = 1;
  own_->pieces[shm::kGive].store(first_piece_ + 1, std::memory_order_release);
}

Lane::Outcome Lane::advance(Call& call, Lock& lock) {
  vigil_ = {};
  const Crossing& crossing = *call.crossing;
  if (!has_begun_) {
    const std::optional<shm::Ballot> ballot = count_bids(call);
    if (!ballot) return Outcome::kWaiting;
    if (!ballot->is_for_lane) return Outcome::kRefused;
    begin(call, *ballot);
  }
  if (is_given_) {
    take_given(call);
  } else if (passed_[shm::kTake] < crossing.pieces()) {
    const std::optional<shm::Stage> stage = next_stage(crossing);
    if (!stage) return Outcome::kWaiting;
    run_stage(call, *stage, lock);
    vigil_ = {};
  }
  return passed_[shm::kTake] >= crossing.pieces() ? Outcome::kCrossed : Outcome::kMoved;
}

bool Lane::dash(const Call& call, Time now, Time until) {
  const shm::EventCount& events = station_.bulletin.events;
  for (const std::uint32_t seen = events.current();;) {
    vigil_ = {};
    if (const std::optional<shm::Ballot> ballot = count_bids(call)) {
      if (!ballot->is_given) return false;
      begin(call, *ballot);
      take_given(call);
      return true;
    }
    const shm::Vigil vigil = take_vigil();
    if (!events.spin(seen, vigil, now, until) || !vigil.is_over()) return false;
  }
}

void Lane::take_given(const Call& call) {
  const Crossing& crossing = *call.crossing;
  if (std::exchange(passed_[shm::kTake], 1) != 0) return;
  if (crossing.pieces() != 0) {
    move(call, shm::kTake, 0);
    publish(shm::kTake, 0);
    return;
  }
  for (std::size_t rank = 0; rank < peers_.size(); ++rank) {
    slots_[rank] = peers_[rank].seat.bid(call.number).word.data();
  }
  crossing.receive(call, shm::kTake, 0, {.all = slots_}, {});
}

// The oldest piece comes first, while it is still in the cache.
std::optional<shm::Stage> Lane::next_stage(const Crossing& crossing) {
  const auto may_follow = [this](shm::Stage stage, shm::Stage before) {
    return passed_[stage] < passed_[before] &&
           have_passed(before, first_piece_ + passed_[stage] + 1);
  };
  if (may_follow(shm::kTake, crossing.is_shared_out() ? shm::kShareOut : shm::kGive)) {
    return shm::kTake;
  }
  if (crossing.is_shared_out() && may_follow(shm::kShareOut, shm::kGive)) return shm::kShareOut;
  if (passed_[shm::kGive] < crossing.pieces() && is_free(first_piece_ + passed_[shm::kGive])) {
    return shm::kGive;
  }
  // Any rank that shares this CPU may have a stage to do meanwhile.
  vigil_.needs_this_cpu = std::count_if(peers_.begin(), peers_.end(),
                                        [&](const Peer& it) { return it.cpu == cpu_; }) > 1;
  return std::nullopt;
}

bool Lane::have_passed(shm::Stage stage, std::uint64_t end) {
  for (Peer& peer : peers_) {
    if (&peer.seat == own_ || peer.pieces[stage] >= end) continue;
    const std::uint64_t passed = peer.seat.pieces[stage].load(std::memory_order_acquire);
    if (passed >= end) {
      peer.pieces[stage] = passed;
      continue;
    }
    if (vigil_.word == nullptr) vigil_ = {&peer.seat.pieces[stage], passed};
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
    own_->journal[call.number % shm::kJournalDepth].reducing += (Clock::now() - start).count();
  }
}

void Lane::move(const Call& call, shm::Stage stage, std::uint32_t piece) {
  const shm::Board& board = station_.board;
  const std::uint64_t number = first_piece_ + piece;
  const std::size_t offset = call.crossing->offset_of(number);
  std::byte* own = board.lane_slot(station_.seat_number, number) + offset;
  if (stage == shm::kGive) return call.crossing->give(call, piece, own);
  for (std::size_t rank = 0; rank < slots_.size(); ++rank) {
    slots_[rank] = board.lane_slot(rank, number) + offset;
  }
  call.crossing->receive(call, stage, piece, {own, slots_}, scales_);
}

void Lane::publish(shm::Stage stage, std::uint32_t piece) {
  own_->pieces[stage].store(first_piece_ + piece + 1);
  station_.bulletin.events.end_vigils();
}

void Lane::finish(const Call& call) {
  first_piece_ += call.crossing->pieces();
  has_begun_ = false;
  shm::JournalEntry& entry = own_->journal[call.number % shm::kJournalDepth];
  // To take a result from the bids is hardly more work than to read the clock.
  entry.ended = call.crossing->is_in_bid() ? entry.began : on_board(Clock::now());
  own_->finished.store(call.number + 1, std::memory_order_release);
  // The daemon counts calls in batches, and sleeps in between.
  constexpr std::uint64_t kBatch = shm::kJournalDepth / 2;
  if (station_.seat_number == 0 && call.number % kBatch == kBatch - 1) station_.ring();
}

}  // namespace huddle::client
