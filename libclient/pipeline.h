#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "libclient/call.h"
#include "libclient/connection.h"
#include "shm/board.h"

namespace huddle::client {

/// Moves one rank's calls over the board, in order: posts them, copies private buffers through the
/// staging slots, and collects the verdicts. It never waits. The group's mutex guards it.
class Pipeline {
 public:
  Pipeline(std::string group, Connection& daemon, const shm::Joined& joined);

  shm::EventCount& events() const { return bulletin_.events; }
  const std::deque<std::shared_ptr<Call>>& pending() const { return pending_; }
  /// Whether some pending call cannot end unless `step` is called.
  bool needs_steps() const { return posted_ < pending_.size() || staged_calls_ != 0; }

  /// Numbers the call and queues it.
  void add(const std::shared_ptr<Call>& call);
  /// Does a bounded piece of work, and reports whether there was any. It releases `lock` while it
  /// copies, and signals `events` if that made another thread's step come up empty.
  bool step(std::unique_lock<std::mutex>& lock);

  /// Asks the daemon to fail the group.
  void quit(huddle_status why);
  /// Fails pending and later calls without the daemon's word, at the next step that finds nothing
  /// else to do. `released` says whether the daemon is known to have let go of their buffers.
  void give_up(shm::Error reason, bool released);
  /// The earliest deadline on the board.
  const Call* most_urgent() const;
  /// Whether a call was given up while the daemon could still reach its buffers.
  bool left_unconfirmed() const { return left_unconfirmed_; }

  /// "allreduce #7 in group "train" failed: ...".
  shm::Error explain(const Call& call, const shm::Error& error) const;

 private:
  bool post();
  bool may_post(const Call& call) const;
  shm::BufferRef refer_to(const Buffer& buffer);
  bool collect(std::unique_lock<std::mutex>& lock);
  bool fill(std::unique_lock<std::mutex>& lock);
  void drain(Call& call, std::unique_lock<std::mutex>& lock);
  void copy(std::byte* to, const std::byte* from, std::size_t bytes,
            std::unique_lock<std::mutex>& lock);
  void finish_oldest(const std::optional<shm::Error>& error);
  bool fail_pending();

  const std::string group_;
  Connection& daemon_;
  shm::Board board_;
  const std::size_t seat_number_;
  shm::Seat& seat_;
  shm::Bulletin& bulletin_;

  std::deque<std::shared_ptr<Call>> pending_;
  /// How many of `pending_` are on the board.
  std::size_t posted_ = 0;
  std::size_t staged_calls_ = 0;
  std::uint64_t next_number_ = 0;
  std::uint64_t next_slot_ = 0;
  /// Slots with lower numbers may be reused.
  std::uint64_t slots_freed_ = 0;

  bool copying_ = false;
  bool turned_away_ = false;

  std::optional<shm::Error> failure_;
  bool released_ = true;
  bool left_unconfirmed_ = false;
};

}  // namespace huddle::client
