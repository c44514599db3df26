// How Lane moves the data of a call in step with the other ranks.
#include "libclient/lane/lane.h"

namespace huddle::client {
namespace {

/// Smaller chunks are copied with the mutex held, and several in one step.
constexpr std::size_t kMinUnlockedBytes = 64 << 10;
constexpr std::size_t kStagesInAStep = 16;

}  // namespace

void Lane::copy_out_at_once(const CollectiveCall& call, const LaneSchedule& schedule) {
  if (std::exchange(passed_[shm::kCopyOut], 1) != 0) return;
  if (chunks_ != 0) {
    move_data(call, schedule, shm::kCopyOut, 0);
    return publish_progress(shm::kCopyOut, 0);
  }
  if (call.out.bytes == 0) return;
  for (std::size_t rank = 0; rank < slots_.size(); ++rank) {
    slots_[rank] = peers_[rank].area.lane_header(call.number).data.data();
  }
  schedule.receive(call, shm::kCopyOut, 0, {nullptr, slots_, layouts_, scales_});
}

Lane::Outcome Lane::run_stages(const CollectiveCall& call, const LaneSchedule& schedule,
                               Lock& lock) {
  const bool is_large = longest_bytes_ * (peers_.size() - 1) >= kMinUnlockedBytes * chunks_;
  std::size_t stages = 0;
  while (stages < (is_large ? 1 : kStagesInAStep) && passed_[shm::kCopyOut] < chunks_) {
    const std::optional<shm::Stage> stage = next_stage(schedule);
    if (!stage) break;
    const std::uint32_t chunk = passed_[*stage]++;
    const bool is_timed = schedule.folds_in(*stage) && call.out.bytes != 0;
    const Time start = is_timed ? Clock::now() : Time();
    if (is_large) {
      unlocked_work_.run(lock, [&] { move_data(call, schedule, *stage, chunk); });
    } else {
      move_data(call, schedule, *stage, chunk);
    }
    publish_progress(*stage, chunk);
    if (is_timed) record_of(call).reducing += (Clock::now() - start).count();
    ++stages;
  }
  if (passed_[shm::kCopyOut] >= chunks_) return Outcome::kDone;
  if (stages == 0) return wait_for_stage();
  own_->moved.store(queues_.to_shared_clock(Clock::now()), std::memory_order_relaxed);
  return Outcome::kProgressed;
}

// No rank ends the call until all have read everything. Its input must stay as it is until then,
// and a rank that had yet to read from one that dies could not finish.
Lane::Outcome Lane::read_blocks(const CollectiveCall& call, Lock& lock) {
  if (passed_[shm::kCopyOut] == 0) {
    BlockReader::Outcome outcome{};
    unlocked_work_.run(lock, [&] { outcome = reader_->read_next(call); });
    own_->moved.store(queues_.to_shared_clock(Clock::now()), std::memory_order_relaxed);
    if (outcome == BlockReader::Outcome::kMore) return Outcome::kProgressed;
    if (outcome == BlockReader::Outcome::kUnreadable) {
      peer_memory_.give_up();
      own_->unreadable.store(call.number + 1, std::memory_order_relaxed);
    }
    passed_[shm::kCopyOut] = 1;
    publish_progress(shm::kCopyOut, 0);
  }
  watched_ = {};
  if (!have_passed(shm::kCopyOut, first_chunk_ + 1)) return wait_for_stage();
  const auto has_failed = [&](const Peer& peer) {
    return peer.area.unreadable.load(std::memory_order_relaxed) == call.number + 1;
  };
  if (std::ranges::none_of(peers_, has_failed)) return Outcome::kDone;
  reader_.reset();
  timed_since_ = kNever;
  ++first_chunk_;
  passed_ = {};
  return Outcome::kProgressed;
}

Lane::Outcome Lane::wait_for_stage() {
  // Any rank that shares this CPU may have a stage to do meanwhile.
  needs_this_cpu_ = std::ranges::count(peers_, cpu_, &Peer::cpu) > 1;
  return Outcome::kWaiting;
}

// Later stages come first, so that the oldest chunk is finished while it is still in the cache.
std::optional<shm::Stage> Lane::next_stage(const LaneSchedule& schedule) {
  watched_ = {};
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
  if (passed_[shm::kCopyIn] < chunks_ && is_free(first_chunk_ + passed_[shm::kCopyIn])) {
    return shm::kCopyIn;
  }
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

[[gnu::noinline]] void Lane::move_data(const CollectiveCall& call, const LaneSchedule& schedule,
                                       shm::Stage stage, std::uint32_t chunk) {
  const std::uint64_t number = first_chunk_ + chunk;
  const auto slot_of = [&](std::size_t rank, const SlotLayout& layout) {
    return queues_.segment().lane_slot(rank, number) + layout.offset_of(number);
  };
  std::byte* own = slot_of(queues_.local_rank(), schedule.layout());
  if (stage == shm::kCopyIn) return schedule.copy_in(call, chunk, own);
  for (std::size_t rank = 0; rank < slots_.size(); ++rank) {
    const SlotLayout& layout = schedule.has_own_layouts() ? layouts_[rank] : schedule.layout();
    slots_[rank] = layout.is_inline() ? peers_[rank].area.lane_header(call.number).data.data()
                                      : slot_of(rank, layout);
  }
  schedule.receive(call, stage, chunk, {own, slots_, layouts_, scales_});
}

void Lane::publish_progress(shm::Stage stage, std::uint32_t chunk) {
  own_->chunks[stage].store(first_chunk_ + chunk + 1, std::memory_order_release);
  if (!queues_.events().has_watchers()) return;
  // A rank waits for all others to pass a stage, so only the last to do so need wake it. With the
  // fence, at least one of two that pass at once sees the other.
  full_fence();
  if (have_passed(stage, first_chunk_ + chunk + 1)) queues_.events().signal();
}

}  // namespace huddle::client
