#include "libclient/lane/lane.h"

#include <sched.h>

#include <bit>

namespace huddle::client {

using shm::LaneHeader;
using shm::LaneState;
using Stamp = LaneHeader::Stamp;

Lane::Lane(RankQueues& queues, UnlockedWork& unlocked_work, PeerMemory& peer_memory, bool is_on)
    : queues_(queues), unlocked_work_(unlocked_work), peer_memory_(peer_memory), is_on_(is_on) {
  if (!queues_.segment().has_lane()) return;
  const std::size_t ranks = queues.local_ranks();
  const shm::ControlSegment& segment = queues_.segment();
  if (segment.has_lane_tree()) tree_.emplace(queues_);
  const std::size_t first = tree_ ? segment.lane_root() : 0;
  for (std::size_t place = first; place <= segment.lane_root(); ++place) {
    peers_.push_back({place, segment.lane_progress(place), &segment.lane_header(place, 0)});
  }
  own_ = &segment.lane_area(queues_.local_rank());
  progress_ = &segment.lane_progress(queues_.local_rank());
  own_headers_ = &segment.lane_header(queues_.local_rank(), 0);
  header_stride_ =
      static_cast<std::size_t>(&segment.lane_header(queues_.local_rank(), 1) - own_headers_);
  slots_.resize(ranks);
  layouts_.resize(ranks);
  scales_.resize(ranks);
  copies_.resize(shm::all_collectives().size());
}

void Lane::plan(const CollectiveCall& call, std::optional<LaneSchedule>& schedule) {
  if (own_ == nullptr || !is_on_ || !LaneSchedule::suits(call)) return;
  schedule.emplace(call, static_cast<int>(queues_.local_rank()), queues_.segment(), writer_);
}

bool Lane::may_take_one_copy(const CollectiveCall& call, const LaneSchedule& schedule) {
  return schedule.has_own_layouts() ||
         (schedule.signature().longest * call.shape.width >= CopyChoice::kMinBytes &&
          !schedule.traits().reduces);
}

bool Lane::decides_copies(const CollectiveCall& call, const LaneSchedule& schedule) const {
  const auto root = static_cast<std::size_t>(call.signature.root);
  return queues_.local_rank() == (!schedule.traits().root_in ? root : root == 0 ? 1 : 0);
}

[[gnu::flatten]] Time Lane::publish_header(const CollectiveCall& call,
                                           std::optional<LaneSchedule>& schedule, bool is_oldest) {
  if (own_ == nullptr) return Clock::now();
  Stamp stamp{.cpu = cpu_ = static_cast<std::uint16_t>(sched_getcpu())};
  if (!schedule) {
    own_header(call).stamp.store(stamp.pack(call.number), std::memory_order_release);
    if (tree_) tree_->carry_header(call.number, {});
    return Clock::now();
  }

  const bool is_open = may_take_one_copy(call, *schedule);
  const std::size_t longest = schedule->signature().longest * call.shape.width;
  Time start = kNever;
  if (is_open && BlockReader::suits(call) && peer_memory_.can_read_others()) {
    const Copies& copies = copies_of(call);
    const bool decides = decides_copies(call, *schedule);
    stamp.one_copy_sizes = decides ? copies.choice.one_copy_sizes() : UINT16_MAX;
    // The first chunk would be copied in vain.
    is_oldest &= !CopyChoice::has_size(decides ? stamp.one_copy_sizes : copies.last, longest);
    if (decides && longest >= CopyChoice::kMinBytes) start = Clock::now();
  }
  // The other ranks need these counts to find their blocks in this rank's input.
  if (schedule->has_own_layouts()) {
    std::ranges::copy(call.list, queues_.segment().list(queues_.local_rank(), call.number));
  }
  stamp.state = copy_in_early(call, *schedule, is_oldest);
  if (stamp.state == LaneState::kCopiedIn && is_open) stamp.state = LaneState::kAllIn;

  // Ranks that have copied all in may then rest, so a tree's stages could not count them.
  schedule->is_held_back = tree_ && !is_open && stamp.state == LaneState::kWilling;
  if (!schedule->is_held_back) write_header(call, *schedule, stamp);
  const Time now = Clock::now();
  schedule->state = stamp.state;
  schedule->has_polled = false;
  schedule->time_to_publish = now - std::min(start, now);
  shm::TimingRecord& record = record_of(call);
  record.what = shm::TimingRecord::pack(call.signature.collective, call.shape.bytes());
  record.posted = queues_.to_shared_clock(now);
  // Reading the clock again would add a tenth to the time of a small call.
  record.began = is_oldest && call.is_awaited ? record.posted : 0;
  return now;
}

void Lane::write_header(const CollectiveCall& call, const LaneSchedule& schedule, Stamp stamp) {
  LaneHeader& header = own_header(call);
  header.signature = schedule.signature();
  header.word = schedule.traits().reduces ? std::bit_cast<std::uint64_t>(call.scale)
                                          : reinterpret_cast<std::uintptr_t>(call.in.data);
  if (tree_ && schedule.has_own_layouts()) LaneTree::set_chunks(header, schedule.layout().chunks);
  header.stamp.store(stamp.pack(call.number), std::memory_order_release);
  if (tree_) carry_header(call, schedule);
}

[[gnu::noinline]] void Lane::carry_header(const CollectiveCall& call,
                                          const LaneSchedule& schedule) {
  const auto close = [&] {
    if (!schedule.is_reduced_at_once()) return;
    schedule.reduce_shard(call, 0, find_slots(call, schedule, {0, queues_.local_ranks()}, 0));
  };
  // A copy of the closure would be allocated.
  tree_->carry_header(call.number, std::cref(close));
}

bool Lane::publish_held_back_header(const CollectiveCall& call, LaneSchedule& schedule) {
  watched_ = {};
  const LaneState state = copy_in_early(call, schedule, /*is_oldest=*/true);
  if (state == LaneState::kWilling) return false;
  schedule.is_held_back = false;
  progress_->is_carrying.store(1, std::memory_order_relaxed);
  write_header(call, schedule, {schedule.state = state});
  progress_->is_carrying.store(0, std::memory_order_release);
  return true;
}

LaneState Lane::copy_in_early(const CollectiveCall& call, const LaneSchedule& schedule,
                              bool is_oldest) {
  const SlotLayout& layout = schedule.layout();
  if (layout.is_inline()) {
    schedule.copy_in(call, 0, own_header(call).data.data());
    return LaneState::kCopiedIn;
  }
  if (!is_oldest || !is_free(first_chunk_)) return LaneState::kWilling;
  // If the call turns out to be the daemon's, nobody reads the slot, and the next one reuses it.
  move_data(call, schedule, shm::kCopyIn, 0);
  return layout.chunks == 1 && !schedule.has_shard() ? LaneState::kCopiedIn : LaneState::kBegun;
}

std::optional<shm::LaneVote> Lane::count_headers(const CollectiveCall& call,
                                                 const LaneSchedule& schedule) {
  const shm::LaneSignature& own = schedule.signature();
  shm::LaneVote vote;
  watched_ = {};
  needs_this_cpu_ = false;
  one_copy_sizes_ = UINT16_MAX;
  for (Peer& peer : peers_) {
    const LaneHeader& header = header_of(peer, call);
    const std::uint64_t word = header.stamp.load(std::memory_order_acquire);
    if (Stamp::is_published(word, call.number)) {
      const Stamp stamp = Stamp::unpack(word);
      const shm::LaneSignature& other = header.signature;
      peer.cpu = stamp.cpu;
      one_copy_sizes_ &= stamp.one_copy_sizes;
      vote.add(stamp.state, own.agrees_with(other), own.may_differ() ? other.digest : 0);
    } else if (!needs_this_cpu_) {
      watched_ = {&header.stamp, word};
      needs_this_cpu_ = tree_ || peer.cpu == cpu_ || peer.cpu == UINT16_MAX;
    }
  }
  if (watched_.word == nullptr) return vote;
  const bool needs_only_result =
      schedule.has_reduce_scatter() && schedule.state == LaneState::kCopiedIn;
  awaited_ = needs_only_result ? shm::pack_awaited(shm::kReduceScatter, first_chunk_ + 1)
                               : shm::awaited_header(call.number);
  return std::nullopt;
}

void Lane::begin(const CollectiveCall& call, const LaneSchedule& schedule,
                 const shm::LaneVote& vote) {
  has_begun_ = true;
  is_copied_in_ = vote.is_copied_in();
  passed_ = {};
  shm::TimingRecord& record = record_of(call);
  if (record.began == 0) record.began = queues_.to_shared_clock(Clock::now());
  record.reducing = is_copied_in_ && schedule.folds_in(shm::kCopyOut) ? INT64_MAX : 0;
  longest_bytes_ = measure_blocks(call, schedule);
  if (chunks_ == 0) return;
  if (longest_bytes_ >= CopyChoice::kMinBytes && one_copy_sizes_ != 0)
    choose_copies(call, schedule);

  if (tree_) count_own_chunks(call, schedule);
  for (Peer& peer : peers_) {
    if (Stamp::unpack(header_of(peer, call).stamp.load()).state == LaneState::kWilling) continue;
    // An inline input is published however far its rank is with earlier calls.
    const bool may_be_inline =
        schedule.has_own_layouts() && (tree_ || layouts_[peer.place].is_inline());
    if (may_be_inline && !tree_) continue;
    // The header says that the peer has finished all earlier calls and copied its first chunk in.
    peer.chunks[shm::kCopyIn] = std::max(peer.chunks[shm::kCopyIn], first_chunk_ + 1);
    if (!may_be_inline) peer.chunks[shm::kCopyOut] = first_chunk_;
  }
  if (schedule.state == LaneState::kWilling && !reader_) return;
  passed_[shm::kCopyIn] = 1;
  if (!tree_ || vote.least() == LaneState::kWilling) publish_progress(shm::kCopyIn, 0);
}

std::size_t Lane::measure_blocks(const CollectiveCall& call, const LaneSchedule& schedule) {
  std::uint64_t longest = schedule.signature().longest;
  chunks_ = schedule.layout().chunks;
  if (!schedule.has_own_layouts()) return longest * call.shape.width;
  for (std::uint32_t rank = 0; rank < layouts_.size(); ++rank) {
    if (tree_ && call.shape.out.count(rank) == 0) continue;
    const std::uint64_t its = header_of(rank, call).signature.longest;
    layouts_[rank] = schedule.layout_for(its, queues_.segment().list(rank, call.number));
    longest = std::max(longest, its);
    chunks_ = std::max(chunks_, layouts_[rank].chunks);
  }
  if (tree_) {
    const LaneHeader& root = header_of(peers_.front(), call);
    longest = root.signature.longest;
    chunks_ = LaneTree::chunks_in(root);
  }
  return longest * call.shape.width;
}

void Lane::count_own_chunks(const CollectiveCall& call, const LaneSchedule& schedule) {
  needed_[shm::kCopyIn] = call.in.bytes != 0 ? schedule.layout().chunks : 0;
  needed_[shm::kReduceScatter] = schedule.has_shard() ? chunks_ : 0;
  std::uint32_t& out = needed_[shm::kCopyOut] =
      call.out.bytes != 0 && !schedule.has_own_layouts() ? chunks_ : 0;
  for (std::uint32_t rank = 0; schedule.has_own_layouts() && rank < layouts_.size(); ++rank) {
    if (call.shape.out.count(rank) != 0) out = std::max({out, layouts_[rank].chunks, 1U});
  }
}

[[gnu::noinline]] void Lane::choose_copies(const CollectiveCall& call,
                                           const LaneSchedule& schedule) {
  Copies& copies = copies_of(call);
  const bool takes_one = !is_copied_in_ && CopyChoice::has_size(one_copy_sizes_, longest_bytes_);
  CopyChoice::set_size(copies.last, longest_bytes_, takes_one);
  if (decides_copies(call, schedule)) {
    copies.choice.count(longest_bytes_);
    timed_since_ = Clock::now() - schedule.time_to_publish;
  }
  if (takes_one) reader_.emplace(queues_, peer_memory_);
}

Lane::Outcome Lane::advance(const CollectiveCall& call, LaneSchedule& schedule, Lock& lock) {
  if (!has_begun_) {
    // A call that the daemon has run may lack a header that was held back.
    const bool has_ended = tree_ && call.number < queues_.completions().completed.load();
    const bool is_published = !schedule.is_held_back || publish_held_back_header(call, schedule);
    const auto vote = is_published ? count_headers(call, schedule) : std::nullopt;
    if (!vote) return has_ended ? Outcome::kForDaemon : Outcome::kWaiting;
    if (!vote->is_for_lane()) return Outcome::kForDaemon;
    begin(call, schedule, *vote);
  }
  if (reader_) return read_blocks(call, lock);
  if (!is_copied_in_) return run_stages(call, schedule, lock);
  copy_out_at_once(call, schedule);
  return Outcome::kDone;
}

[[gnu::flatten]] bool Lane::try_complete(const CollectiveCall& call, const LaneSchedule& schedule,
                                         Time now) {
  if (schedule.state < LaneState::kAllIn || schedule.has_reduce_scatter()) return false;
  bool may_nap = tree_.has_value();
  const Time start = now;
  Time until = start + shm::kSpinTime;
  while (true) {
    if (const std::optional<shm::LaneVote> vote = count_headers(call, schedule)) {
      if (!vote->is_copied_in()) return false;
      begin(call, schedule, *vote);
      copy_out_at_once(call, schedule);
      return true;
    }
    if (shm::EventCount::spin_on(watched_, needs_this_cpu_, now, until)) continue;
    if (std::exchange(may_nap, false) && nap(call, now)) continue;
    // A daemon that is awake may have taken another rank's CPU to record calls. If this rank gave
    // up, it would give the daemon more to do, and fall asleep meanwhile.
    if (tree_ || now < until || now > start + 10 * shm::kSpinTime || !queues_.is_daemon_awake())
      return false;
    until = now + shm::kSpinTime;
  }
}

// Among hundreds of ranks, each finds the caches cold when its turn comes, so its time goes by how
// much code it runs, and the fast path has a third as much as the other. But it keeps the mutex,
// and another thread may need that before the call can end. So naps stop for a while if one is in
// vain.
[[gnu::noinline]] bool Lane::nap(const CollectiveCall& call, Time now) {
  constexpr std::uint64_t kCallsWithoutNaps = 256;
  if (call.number < next_nap_) return false;
  const Time until = now + queues_.time_for_turns();
  queues_.sleep(queues_.events().current(), {.collective = watched_, .awaited = awaited_}, until);
  if (watched_.has_changed()) return true;
  if (Clock::now() >= until) next_nap_ = call.number + kCallsWithoutNaps;
  return false;
}

void Lane::finish(const CollectiveCall& call) {
  shm::TimingRecord& record = record_of(call);
  // Reducing inline data is hardly more work than reading the clock, so it is not timed.
  record.ended = record.began;
  if (chunks_ != 0) {
    const Time now = Clock::now();
    record.ended = queues_.to_shared_clock(now);
    if (const Time since = std::exchange(timed_since_, kNever); since != kNever) {
      copies_of(call).choice.record(longest_bytes_, reader_.has_value(), now - since);
    }
    first_chunk_ += reader_ ? 1 : chunks_;
    reader_.reset();
  }
  has_begun_ = false;
  own_->finished.store(call.number + 1, std::memory_order_release);
  if (queues_.local_rank() == 0 && (call.number + 1) % shm::timing_batch(timing_ring_size_) == 0)
    queues_.ring();
}

void Lane::release_memory() {
  if (own_ != nullptr && have_passed(shm::kCopyOut, first_chunk_)) {
    queues_.segment().release_lane_slots(queues_.local_rank());
  }
  watched_ = {};
}

}  // namespace huddle::client
