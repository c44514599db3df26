#pragma once

#include <optional>

#include "libclient/call/rank_context.h"
#include "libclient/group/queued_call.h"

namespace huddle::client {

/// Copies the buffers that the daemon cannot use in place through the rank's staging slots, one
/// slice at a time. The rank fills a slot with input, the daemon leaves the output in the same
/// slot, and the rank drains it. Slots are numbered from 0 across all calls, so calls must be
/// filled and drained in order. The group's mutex guards it.
class SliceStager {
 public:
  explicit SliceStager(RankContext& context) : context_(context) {}

  /// Whether any call holds slots.
  bool has_calls() const { return calls_ != 0; }
  /// Whether more is left to do than to drain one slice.
  bool has_background_work() const {
    return next_slot_ > slots_freed_ + 1 ||
           (calls_ != 0 && next_slot_ != context_.queues().submissions().slots_filled.load());
  }

  /// Gives the call a slot number for each of its slices, if either of its buffers is staged.
  void assign_slots(QueuedCall& call);
  /// Copies the call's next slice in. Returns false if its slot is not free yet, or if a GPU has
  /// failed. The caller rings the doorbell.
  bool fill(QueuedCall& call, Lock& lock);
  /// Copies the call's next slice out, which the daemon must have finished.
  std::optional<StatusError> drain(QueuedCall& call, Lock& lock);
  /// Frees whatever slots the oldest call still holds when it ends.
  void release_slots(const QueuedCall& call);
  /// The daemon may have had no room to map a wide window, so later calls do without one.
  void keep_narrow() { must_be_narrow_ = true; }

 private:
  /// Follows the daemon's window, as far as calls are large enough to fill it.
  void choose_slots();
  std::uint64_t slot_count() const { return wide_slots_ != 0 ? wide_slots_ : shm::kWindow; }
  std::byte* slot(std::uint64_t number) const;

  RankContext& context_;
  /// The slots in the heap, if any are used. See shm::WideWindow.
  Buffer wide_window_;
  std::uint64_t wide_slots_ = 0;
  bool must_be_narrow_ = false;
  /// The most slots that the pending calls have ever had numbers for.
  std::uint64_t most_needed_ = 0;
  std::size_t calls_ = 0;
  std::uint64_t next_slot_ = 0;
  /// Slots with lower numbers may be reused.
  std::uint64_t slots_freed_ = 0;
};

}  // namespace huddle::client
