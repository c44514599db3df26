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
  if (tree_) return move_data(call, schedule, shm::kCopyOut, 0);
  // Going through `move_data` would add a tenth to the time of the smallest calls.
  for (const Peer& peer : peers_) slots_[peer.place] = header_of(peer, call).data.data();
  if (call.signature.op == HUDDLE_PREMUL_SUM) read_scales(call);
  schedule.receive(call, shm::kCopyOut, 0,
                   {own_header(call).data.data(), slots_, layouts_, scales_});
}

Lane::Outcome Lane::run_stages(const CollectiveCall& call, const LaneSchedule& schedule,
                               Lock& lock) {
  const bool is_large = longest_bytes_ * (queues_.local_ranks() - 1) >= kMinUnlockedBytes * chunks_;
  std::size_t stages = 0;
  if (tree_) skip_ahead();
  while (stages < (is_large ? 1 : kStagesInAStep)) {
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
    if (tree_ && *stage == shm::kReduceScatter) {
      tree_->count_shard(first_chunk_ + chunk, schedule.shards());
    } else {
      publish_progress(*stage, chunk);
    }
    if (tree_) skip_ahead();
    if (is_timed) record_of(call).reducing += (Clock::now() - start).count();
    ++stages;
  }
  // A rank that has skipped ahead may finish only once all others can.
  if (passed_[shm::kCopyOut] >= chunks_ && passed_[shm::kCopyIn] >= chunks_ &&
      (!tree_ || have_passed(shm::kCopyIn, first_chunk_ + chunks_))) {
    return Outcome::kDone;
  }
  if (stages == 0) return wait_for_stage();
  progress_->moved.store(queues_.to_shared_clock(Clock::now()), std::memory_order_relaxed);
  return Outcome::kProgressed;
}

void Lane::skip_ahead() {
  for (const shm::Stage stage : {shm::kCopyIn, shm::kReduceScatter, shm::kCopyOut}) {
    if (passed_[stage] < needed_[stage] || passed_[stage] >= chunks_) continue;
    passed_[stage] = chunks_;
    if (stage != shm::kReduceScatter) publish_progress(stage, chunks_ - 1);
  }
}

// No rank ends the call until all have read everything. Its input must stay as it is until then,
// and a rank that had yet to read from one that dies could not finish.
Lane::Outcome Lane::read_blocks(const CollectiveCall& call, Lock& lock) {
  if (passed_[shm::kCopyOut] == 0) {
    BlockReader::Outcome outcome{};
    unlocked_work_.run(lock, [&] { outcome = reader_->read_next(call); });
    progress_->moved.store(queues_.to_shared_clock(Clock::now()), std::memory_order_relaxed);
    if (outcome == BlockReader::Outcome::kMore) return Outcome::kProgressed;
    if (outcome == BlockReader::Outcome::kUnreadable) {
      peer_memory_.give_up();
      queues_.segment().completion_queue().unreadable.store(call.number + 1,
                                                            std::memory_order_relaxed);
    }
    passed_[shm::kCopyOut] = 1;
    publish_progress(shm::kCopyOut, 0);
  }
  watched_ = {};
  if (!have_passed(shm::kCopyOut, first_chunk_ + 1)) return wait_for_stage();
  if (queues_.completions().unreadable.load(std::memory_order_relaxed) != call.number + 1) {
    return Outcome::kDone;
  }
  reader_.reset();
  timed_since_ = kNever;
  ++first_chunk_;
  passed_ = {};
  return Outcome::kProgressed;
}

Lane::Outcome Lane::wait_for_stage() {
  // Any rank that shares this CPU may have a stage to do meanwhile.
  needs_this_cpu_ = tree_ || std::ranges::count(peers_, cpu_, &Peer::cpu) > 1;
  return Outcome::kWaiting;
}

// Later stages come first, so that the oldest chunk is finished while it is still in the cache.
std::optional<shm::Stage> Lane::next_stage(const LaneSchedule& schedule) {
  watched_ = {};
  const auto may_follow = [this](shm::Stage stage, shm::Stage before) {
    return passed_[stage] < std::min(passed_[before], passed_[shm::kCopyIn]) &&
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
    if (&peer.progress == progress_ || peer.chunks[stage] >= end) continue;
    const std::uint64_t passed = peer.progress.chunks[stage].load(std::memory_order_acquire);
    if (passed >= end) {
      peer.chunks[stage] = passed;
      continue;
    }
    if (watched_.word == nullptr) {
      watched_ = {&peer.progress.chunks[stage], passed};
      awaited_ = shm::pack_awaited(stage, end);
    }
    return false;
  }
  return true;
}

std::byte* Lane::slot_of(const CollectiveCall& call, std::size_t rank, const SlotLayout& layout,
                         std::uint32_t chunk) const {
  const shm::ControlSegment& segment = queues_.segment();
  if (!layout.is_inline()) return segment.lane_slot(rank, first_chunk_ + chunk, layout.stride());
  return header_of(rank == queues_.local_ranks() ? segment.lane_root() : rank, call).data.data();
}

void Lane::read_scales(const CollectiveCall& call) {
  for (std::size_t rank = 0; rank < scales_.size(); ++rank) {
    scales_[rank] = std::bit_cast<double>(header_of(rank, call).word);
  }
}

LaneSchedule::Slots Lane::find_slots(const CollectiveCall& call, const LaneSchedule& schedule,
                                     std::pair<std::uint32_t, std::uint32_t> ranks,
                                     std::uint32_t chunk) {
  for (std::uint32_t rank = ranks.first; rank < ranks.second; ++rank) {
    slots_[rank] =
        slot_of(call, rank, schedule.has_own_layouts() ? layouts_[rank] : schedule.layout(), chunk);
  }
  if (call.signature.op == HUDDLE_PREMUL_SUM && ranks.first != ranks.second) read_scales(call);
  const std::size_t for_result = tree_ ? queues_.local_ranks() : queues_.local_rank();
  return {slot_of(call, for_result, schedule.layout(), chunk), slots_, layouts_, scales_};
}

[[gnu::noinline]] void Lane::move_data(const CollectiveCall& call, const LaneSchedule& schedule,
                                       shm::Stage stage, std::uint32_t chunk) {
  if (stage == shm::kCopyIn) {
    return schedule.copy_in(call, chunk,
                            slot_of(call, queues_.local_rank(), schedule.layout(), chunk));
  }
  schedule.receive(call, stage, chunk,
                   find_slots(call, schedule, schedule.sources(call, stage), chunk));
}

void Lane::publish_progress(shm::Stage stage, std::uint32_t chunk) {
  progress_->chunks[stage].store(first_chunk_ + chunk + 1, std::memory_order_release);
  if (tree_) return tree_->carry_progress(stage);
  if (!queues_.events().has_watchers()) return;
  // A rank waits for all others to pass a stage, so only the last to do so need wake it. With the
  // fence, at least one of two that pass at once sees the other.
  full_fence();
  if (have_passed(stage, first_chunk_ + chunk + 1)) queues_.events().signal();
}

}  // namespace huddle::client
