#include "libclient/lane/lane_tree.h"

#include <algorithm>
#include <cstring>

namespace huddle::client {

using Stamp = shm::LaneHeader::Stamp;

namespace {

/// Returns false if the counter had got that far already.
bool raise(std::atomic<std::uint64_t>& counter, std::uint64_t value) {
  for (std::uint64_t old = counter.load(); old < value;) {
    if (counter.compare_exchange_weak(old, value)) return true;
  }
  return false;
}

}  // namespace

LaneTree::LaneTree(RankQueues& queues) : segment_(queues.segment()) {
  const std::vector<std::uint32_t>& parents = segment_.lane_parents();
  for (std::size_t place = queues.local_rank(); place < parents.size(); place = parents[place]) {
    Set& set = sets_.emplace_back(Set{parents[place]});
    for (std::size_t member = 0; member < parents.size(); ++member) {
      if (parents[member] == set.place) set.members.push_back(member);
    }
  }
}

std::uint32_t LaneTree::chunks_in(const shm::LaneHeader& header) {
  std::uint32_t chunks = 0;
  if (header.word != 0) std::memcpy(&chunks, header.data.data(), sizeof chunks);
  return chunks;
}

void LaneTree::set_chunks(shm::LaneHeader& header, std::uint32_t chunks) {
  if (chunks == 0) header.word = 0;
  if (chunks != 0) std::memcpy(header.data.data(), &chunks, sizeof chunks);
}

Stamp LaneTree::combine(const Set& set, std::uint64_t call, bool is_root) const {
  shm::LaneSignature all = segment_.lane_header(set.members.front(), call).signature;
  shm::LaneVote vote;
  Stamp stamp{.one_copy_sizes = UINT16_MAX};
  std::uint32_t chunks = 0;
  for (const std::size_t member : set.members) {
    const shm::LaneHeader& header = segment_.lane_header(member, call);
    const Stamp its = Stamp::unpack(header.stamp.load());
    vote.add(its.state, all.agrees_with(header.signature),
             all.may_differ() ? header.signature.digest : 0);
    stamp.one_copy_sizes &= its.one_copy_sizes;
    if (!all.may_differ()) continue;
    all.longest = std::max(all.longest, header.signature.longest);
    chunks = std::max(chunks, chunks_in(header));
  }
  shm::LaneHeader& header = segment_.lane_header(set.place, call);
  if (all.may_differ()) {
    all.digest = vote.balance();
    header.word = chunks;
    set_chunks(header, chunks);
  }
  header.signature = all;
  stamp.state = is_root && !vote.is_for_lane() ? shm::LaneState::kDeclined : vote.least();
  return stamp;
}

void LaneTree::wake(const auto& is_there) const {
  for (shm::SleepingPlace& place : segment_.sleeping_places()) {
    std::uint32_t bits = 0;
    for (std::size_t i = 0; i < place.awaited.size(); ++i) {
      std::uint64_t awaited = place.awaited[i].load();
      if (awaited != 0 && is_there(awaited) &&
          place.awaited[i].compare_exchange_strong(awaited, 0)) {
        bits |= shm::EventCount::bit_of(i);
      }
    }
    if (bits != 0) place.events.wake(bits);
  }
}

[[gnu::noinline]] void LaneTree::carry_header(std::uint64_t call,
                                              const std::function<void()>& close) {
  const auto is_published = [&](std::size_t place) {
    return Stamp::is_published(segment_.lane_header(place, call).stamp.load(), call);
  };
  Stamp stamp;
  full_fence();
  for (const Set& set : sets_) {
    if (!std::ranges::all_of(set.members, is_published)) return;
    std::atomic<std::uint64_t>& word = segment_.lane_header(set.place, call).stamp;
    std::uint64_t old = word.load();
    if (Stamp::is_for(old, call) ||
        !word.compare_exchange_strong(old, Stamp{shm::LaneState::kClaimed}.pack(call))) {
      return;
    }
    const bool is_root = &set == &sets_.back();
    stamp = combine(set, call, is_root);
    if (is_root && stamp.state != shm::LaneState::kDeclined) close();
    word.store(stamp.pack(call));
  }
  // A rank that only needs a call's result sleeps through its header, unless the call is declined.
  wake([&](std::uint64_t awaited) {
    return awaited == shm::awaited_header(call) || stamp.state == shm::LaneState::kDeclined;
  });
}

[[gnu::noinline]] void LaneTree::carry_progress(shm::Stage stage) {
  std::uint64_t least = 0;
  full_fence();
  for (const Set& set : sets_) {
    least = UINT64_MAX;
    for (const std::size_t member : set.members) {
      least = std::min(least, segment_.lane_progress(member).chunks[stage].load());
    }
    if (!raise(segment_.lane_progress(set.place).chunks[stage], least)) return;
  }
  wake_for(stage, least);
}

void LaneTree::count_shard(std::uint64_t chunk, std::uint32_t shards) {
  shm::LaneProgress& root = segment_.lane_progress(segment_.lane_root());
  std::atomic<std::uint32_t>& reduced = root.shards_reduced[shm::slot_of(chunk)];
  if (++reduced != shards) return;
  reduced = 0;
  if (raise(root.chunks[shm::kReduceScatter], chunk + 1)) wake_for(shm::kReduceScatter, chunk + 1);
}

void LaneTree::wake_for(shm::Stage stage, std::uint64_t count) const {
  wake([&](std::uint64_t awaited) {
    const auto [its_stage, its_count] = shm::unpack_awaited(awaited);
    return its_stage == stage && its_count <= count;
  });
}

}  // namespace huddle::client
