#pragma once

#include <deque>
#include <memory>

#include "libclient/call.h"
#include "libclient/station.h"

namespace huddle::client {

/// Moves one rank's collectives over the board, in order: posts them, copies private buffers
/// through the staging slots, and collects the verdicts. It never waits. The group's mutex guards
/// it.
class Pipeline {
 public:
  explicit Pipeline(Station& station) : station_(station) {}

  const std::deque<std::shared_ptr<Call>>& pending() const { return pending_; }
  /// Whether some pending call cannot end unless `step` is called.
  bool needs_steps() const { return posted_ < pending_.size() || staged_calls_ != 0; }
  /// Whether that is worth waking a thread for. To copy out one slice takes less time than that,
  /// and no other rank waits for it.
  bool has_background_work() const {
    return posted_ < pending_.size() || next_slot_ > slots_freed_ + 1 ||
           (staged_calls_ != 0 && next_slot_ != station_.seat.slots_filled.load());
  }
  /// The earliest deadline on the board.
  const Operation* most_urgent() const;

  /// Numbers the call and queues it.
  void add(const std::shared_ptr<Call>& call);
  /// Does a bounded piece of work, and reports whether there was any.
  bool step(Lock& lock);
  /// The part of a step that may run while the station is busy.
  bool post();

 private:
  bool may_post(const Call& call) const;
  /// False if the call has to wait for a GPU.
  bool prepare(Call& call);
  bool collect(Lock& lock);
  bool fill(Lock& lock);
  std::optional<shm::Error> drain(Call& call, Lock& lock);
  std::optional<shm::Error> deliver(Call& call, Lock& lock);
  void finish_oldest(const std::optional<shm::Error>& error);
  bool fail_pending();

  Station& station_;
  std::deque<std::shared_ptr<Call>> pending_;
  /// How many of `pending_` are on the board.
  std::size_t posted_ = 0;
  std::size_t staged_calls_ = 0;
  std::uint64_t next_number_ = 0;
  std::uint64_t next_slot_ = 0;
  /// Slots with lower numbers may be reused.
  std::uint64_t slots_freed_ = 0;
};

}  // namespace huddle::client
