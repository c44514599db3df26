#include "shm/memory/control_segment.h"

#include <sys/mman.h>

#include <cstring>

namespace huddle::shm {
namespace {

constexpr std::size_t kPage = 4096;

void release(std::byte* memory, std::size_t bytes) { madvise(memory, bytes, MADV_REMOVE); }

}  // namespace

void Completion::set(huddle_status its_status, std::string_view text, std::int32_t rank) {
  status = its_status;
  culprit = rank;
  message[text.copy(message.data(), message.size() - 1)] = '\0';
}

StatusError Completion::get() const {
  const Completion copy = snapshot(*this);
  const char* text = copy.message.data();
  return {copy.status, std::string(text, strnlen(text, copy.message.size())), copy.culprit};
}

ControlSegment::Layout::Layout(const ControlSegmentSize& size) {
  const auto ranks = static_cast<int>(size.ranks);
  const std::size_t local_ranks = size.local_ranks;
  const bool has_tree = !size.lane_parents.empty();
  list_capacity = std::max(list_size(Collective::kAlltoall, CountForm::kUneven, ranks),
                           list_size(Collective::kSparseAllreduce, CountForm::kPlain, ranks));
  places = !size.has_lane() ? 0 : has_tree ? size.lane_parents.size() + 1 : local_ranks;
  // A slot must hold two cache lines for each rank.
  lane_slot_bytes =
      has_tree ? std::min<std::size_t>(size.slot_bytes,
                                       std::max(4 * kLaneChunkBytes, 2 * kCacheLine * local_ranks))
               : size.slot_bytes;
  const auto add = [this](std::size_t bytes) {
    const std::size_t start = (end + kPage - 1) / kPage * kPage;
    end = start + bytes;
    return start;
  };

  sleeping_places = add((local_ranks / EventCount::kRanks + 1) * sizeof(SleepingPlace));
  submission_queues = add(local_ranks * sizeof(SubmissionQueue));
  lists = add(local_ranks * kQueueDepth * list_capacity * sizeof(std::uint64_t));
  slots = add(local_ranks * kWindow * size.slot_bytes);

  const std::size_t in_lane = size.has_lane() ? local_ranks : 0;
  lane_slots = add(kWindow * (has_tree ? 2 * (in_lane + 1) * std::bit_ceil(lane_slot_bytes)
                                       : in_lane * lane_slot_bytes));
  lane_headers = add(places * kLaneHeaders * sizeof(LaneHeader));
  lane_progress = add(places * sizeof(LaneProgress));
  lane_areas = add(in_lane * sizeof(LaneArea));

  const std::size_t in_p2p_lane = size.has_p2p_lane() ? local_ranks : 0;
  windows = add(in_p2p_lane * WindowMemory::bytes(local_ranks));
  p2p_areas = add(in_p2p_lane * sizeof(P2pArea));
  p2p_writers = add(in_p2p_lane * local_ranks * sizeof(std::uint64_t));
  p2p_channels = add(in_p2p_lane * local_ranks * sizeof(P2pChannel));
}

std::size_t ControlSegment::fixed_bytes(const ControlSegmentSize& size) {
  const Layout layout(size);
  const std::size_t timing = layout.places != 0 ? timing_ring_size(size.local_ranks) : 0;
  return layout.lists + (layout.lane_areas - layout.lane_headers) +
         size.local_ranks * timing * sizeof(TimingRecord) +
         (layout.p2p_channels - layout.p2p_areas);
}

ControlSegment::ControlSegment(const Descriptor& segment, const ControlSegmentSize& size)
    : mapping_(segment),
      local_ranks_(size.local_ranks),
      slot_bytes_(size.slot_bytes),
      lane_parents_(size.lane_parents),
      layout_(size) {
  if (mapping_.size() < layout_.end) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "the control segment is too small for its ranks");
  }
  // A forked child cannot use the group, and must not keep the memory alive.
  madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK);
}

void ControlSegment::release_staging_slots(std::size_t local_rank) const {
  release(slot(local_rank, 0), kWindow * slot_bytes_);
}

void ControlSegment::release_lane_slots(std::size_t local_rank) const {
  if (!has_lane_tree()) return release(lane_slot(local_rank, 0, 0), kWindow * slot_bytes_);
  for (std::size_t bytes = kPage; bytes <= std::bit_ceil(lane_slot_bytes()); bytes *= 2) {
    for (std::size_t chunk = 0; chunk < kWindow; ++chunk)
      release(lane_slot(local_rank, chunk, bytes), bytes);
  }
}

}  // namespace huddle::shm
