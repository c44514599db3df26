#include "libclient/group/slice_stager.h"

#include <algorithm>
#include <bit>

namespace huddle::client {

void SliceStager::assign_slots(QueuedCall& call) {
  if (!call.in.staged() && !call.out.staged()) return;
  call.slicing = call.shape.slicing(context_.queues().segment().slot_bytes());
  most_needed_ = std::max(most_needed_, next_slot_ - slots_freed_ + call.slicing.slices());
  if (calls_ == 0) {
    choose_slots();
    // Starting again from the first slot keeps small calls to memory that is in the cache.
    slots_freed_ = next_slot_ = (next_slot_ + slot_count() - 1) / slot_count() * slot_count();
  }
  if (wide_slots_ != 0) {
    const shm::WideWindow window{context_.refer_to(wide_window_), wide_slots_};
    if (calls_ == 0) context_.queues().submissions().wide_window = window;
  }
  call.first_slot = std::exchange(next_slot_, next_slot_ + call.slicing.slices());
  ++calls_;
}

void SliceStager::choose_slots() {
  const std::uint64_t window = context_.queues().completions().window.load();
  if (window == 0 || most_needed_ <= shm::kWindow) return;
  const std::uint64_t wanted =
      must_be_narrow_
          ? 0
          : std::min({window, std::bit_ceil(most_needed_), std::uint64_t{shm::kMaxWindow}});
  wide_slots_ = 0;
  context_.queues().submissions().wide_window = {};
  // The window wavers, and new memory is slow at first. So memory is replaced only when it is far
  // from the right size. Slots that are not needed stay unused, to keep the rest in the cache.
  const std::size_t slot_bytes = context_.queues().segment().slot_bytes();
  const std::uint64_t held = wide_window_.bytes / slot_bytes;
  if (2 * wanted >= 3 * held || 8 * wanted <= held) wide_window_ = {};
  if (wanted <= shm::kWindow) return;
  try {
    if (wide_window_.bytes == 0) wide_window_ = Buffer::shared(wanted * slot_bytes);
    wide_slots_ = std::min(wanted, wide_window_.bytes / slot_bytes);
  } catch (const StatusError&) {
    // The slots in the control segment do the same, only more slowly.
  }
}

std::byte* SliceStager::slot(std::uint64_t number) const {
  if (wide_slots_ == 0) return context_.queues().staging_slot(number);
  return wide_window_.data + number % wide_slots_ * context_.queues().segment().slot_bytes();
}

bool SliceStager::fill(QueuedCall& call, Lock& lock) {
  const std::uint64_t number = call.first_slot + call.filled;
  if (number >= slots_freed_ + slot_count()) return false;
  std::byte* slot = this->slot(number);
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
  const std::byte* slot = this->slot(number);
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
  if (wide_slots_ != 0 && !context_.errors().are_buffers_released())
    quarantine(wide_window_.allocation);
}

}  // namespace huddle::client
