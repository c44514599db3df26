#include "libclient/group/slice_stager.h"

#include "shm/memory/staging_window.h"

namespace huddle::client {

void SliceStager::assign_slots(QueuedCall& call) {
  if (!call.in.staged() && !call.out.staged()) return;
  call.slicing = call.shape.slicing(context_.queues().segment().slot_bytes());
  call.first_slot = std::exchange(next_slot_, next_slot_ + call.slicing.slices());
  ++calls_;
}

bool SliceStager::fill(QueuedCall& call, Lock& lock) {
  const std::uint64_t number = call.first_slot + call.filled;
  if (slots_freed_ < shm::drained_before(number)) return false;
  std::byte* slot = context_.queues().staging_slot(number);
  const auto copy = [&] {
    call.in.for_each_in_slice(call.shape.in, 0, call.shape.width, call.slicing, call.filled,
                              [&](std::span<std::byte> memory, std::size_t offset) {
                                copy_for(call, call.in, slot + offset, memory.data(),
                                         memory.size());
                              });
  };
  if (call.in.staged() && context_.copy_unlocked(lock, copy)) return false;
  ++call.filled;
  context_.queues().submissions().slots_filled.store(number + 1);
  return true;
}

std::optional<StatusError> SliceStager::drain(QueuedCall& call, Lock& lock) {
  const std::uint64_t number = call.first_slot + call.drained;
  const std::byte* slot = context_.queues().staging_slot(number);
  if (call.out.staged() && !call.keeps_output) {
    auto error = context_.copy_unlocked(lock, [&] {
      call.out.for_each_in_slice(
          call.shape.out, call.shape.first_out_subslot, call.shape.width, call.slicing,
          call.drained, [&](std::span<std::byte> memory, std::size_t offset) {
            copy_for(call, call.out, memory.data(), slot + offset, memory.size());
          });
    });
    if (error) return error;
  }
  ++call.drained;
  slots_freed_ = number + 1;
  return std::nullopt;
}

void SliceStager::release_slots(const QueuedCall& call) {
  if (call.slicing.slices() == 0) return;
  slots_freed_ = call.first_slot + call.slicing.slices();
  --calls_;
}

}  // namespace huddle::client
