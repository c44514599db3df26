#include "shm/memory/control_segment.h"

#include <sys/mman.h>

#include <cstring>

namespace huddle::shm {
namespace {

std::size_t list_capacity(const ControlSegmentSize& size) {
  const auto ranks = static_cast<int>(size.ranks);
  return std::max(list_size(Collective::kAlltoall, CountForm::kUneven, ranks),
                  list_size(Collective::kSparseAllreduce, CountForm::kPlain, ranks));
}

std::size_t lists_offset(const ControlSegmentSize& size) {
  return sizeof(CompletionQueue) + size.local_ranks * sizeof(SubmissionQueue);
}

std::size_t whole_pages(std::size_t bytes) {
  constexpr std::size_t kPage = 4096;
  return (bytes + kPage - 1) / kPage * kPage;
}

std::size_t slots_offset(const ControlSegmentSize& size) {
  const std::size_t lists =
      size.local_ranks * kQueueDepth * list_capacity(size) * sizeof(std::uint64_t);
  return whole_pages(lists_offset(size) + lists);
}

std::size_t windows_offset(const ControlSegmentSize& size) {
  const std::size_t slots = size.slot_bytes * kWindow;
  const std::size_t for_each = size.has_lane() ? 2 * slots + sizeof(LaneArea) : slots;
  return whole_pages(slots_offset(size) + for_each * size.local_ranks);
}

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

std::size_t ControlSegment::bytes(const ControlSegmentSize& size) {
  const std::size_t ranks = size.has_p2p_lane() ? size.local_ranks : 0;
  if (ranks == 0) return windows_offset(size);
  return windows_offset(size) +
         ranks * (WindowMemory::bytes(ranks) + sizeof(P2pArea) + ranks * sizeof(P2pChannel));
}

ControlSegment::ControlSegment(const Descriptor& segment, const ControlSegmentSize& size)
    : mapping_(segment),
      local_ranks_(size.local_ranks),
      slot_bytes_(size.slot_bytes),
      list_capacity_(list_capacity(size)),
      lists_(reinterpret_cast<std::uint64_t*>(mapping_.data() + lists_offset(size))),
      slots_(mapping_.data() + slots_offset(size)) {
  if (mapping_.size() < bytes(size)) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "the control segment is too small for its ranks");
  }
  if (size.has_lane()) lane_areas_ = reinterpret_cast<LaneArea*>(lane_slot(local_ranks_, 0));
  if (size.has_p2p_lane()) {
    windows_ = mapping_.data() + windows_offset(size);
    p2p_areas_ = reinterpret_cast<P2pArea*>(windows(local_ranks_));
    p2p_channels_ = reinterpret_cast<P2pChannel*>(p2p_areas_ + local_ranks_);
  }
  // A forked child cannot use the group, and must not keep the memory alive.
  madvise(mapping_.data(), mapping_.size(), MADV_DONTFORK);
}

}  // namespace huddle::shm
