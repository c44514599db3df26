#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>

#include "libclient/memory/buffer.h"
#include "libclient/connection/connection.h"
#include "libclient/call/stream_events.h"
#include "libclient/call/operation.h"
#include "shm/memory/control_segment.h"

namespace huddle::client {

using Lock = std::unique_lock<std::mutex>;

/// A rank's seat on the board, and what its collectives and its sends have in common: the way to
/// the daemon, and the group's failure. The group's mutex guards it.
class Station {
 public:
  Station(const shm::Roster& its_roster, int its_rank,
          const std::shared_ptr<Connection>& its_daemon, const shm::BoardReady& place);

  const shm::Roster& roster;
  const int rank;
  Connection& daemon;
  const shm::Board board;
  const std::size_t seat_number;
  shm::Seat& seat;
  shm::Bulletin& bulletin;
  /// What the daemon knows the group by.
  const shm::Token group_id;
  Gpus gpus;
  /// The daemon has several pulses within this time, unless it is frozen.
  const std::chrono::milliseconds longest_silence;

  /// After writing to the seat.
  void ring() { bulletin.doorbell.ring(daemon.doorbell()); }
  /// Shares the buffer's segment with the daemon, if it has one.
  shm::BufferRef refer_to(const Buffer& buffer);

  /// As Gpus::admit. It fails the group if the operation is held back beyond its timeout.
  bool admit(Operation& operation, std::initializer_list<Buffer*> buffers);
  /// When to step again at the latest, since a GPU signals no event.
  shm::Time next_poll(shm::Time now) const;
  /// Copies to or from a staged buffer with `lock` released. If a GPU fails, so does the group,
  /// because other ranks have begun too.
  std::optional<shm::Error> copy_unlocked(Lock& lock, const auto& copy) {
    try {
      unlocked(lock, copy);
      return std::nullopt;
    } catch (const shm::Error& error) {
      quit(shm::Quit::kGpuFailed);
      return shm::Error(error.status, shm::concat("rank ", rank, " lost its GPU: ", error.message),
                        rank);
    }
  }

  /// Runs long work with `lock` released. Meanwhile other threads must leave pending operations
  /// alone; one that finds `is_busy` is signalled afterwards.
  void unlocked(Lock& lock, const auto& work) {
    const Away away(*this, lock);
    work();
  }
  bool is_busy() {
    turned_away_ |= busy_;
    return busy_;
  }

  /// Notes what the daemon has said of the group. Results must be read after this, because they are
  /// final only once it has said so.
  void look();
  /// Why collectives fail, and why sends and receives do.
  const std::optional<shm::Error>& closure() const { return closure_; }
  const std::optional<shm::Error>& failure() const { return failure_; }
  /// False while the daemon may be using buffers although the group has failed.
  bool is_released() const { return released_; }

  /// Whether the daemon has died, or has shown no life over the calls to this for too long.
  std::optional<shm::Error> check_pulse(shm::Time now);

  /// Asks the daemon to fail the group, unless this rank has asked already.
  void quit(shm::Quit why);
  /// Fails the group without the daemon's word.
  void give_up(const shm::Error& reason, bool released);
  /// `error`, or if the daemon may still use any of the buffers, an error that says so.
  shm::Error unless_unconfirmed(shm::Error error, std::initializer_list<const Buffer*> buffers);
  bool left_unconfirmed() const { return left_unconfirmed_; }

  /// "allreduce #7 in group "train" failed: ...".
  shm::Error explain(const Operation& operation, const shm::Error& error) const;
  void finish(Operation& operation, const std::optional<shm::Error>& error);
  /// Fails the group if an operation that has ended has an error that nothing else would show.
  void answer_for(const Operation& operation);
  /// Whether it has. No call succeeds from then on, even before the daemon has failed the group.
  bool has_unseen_error() const { return unseen_error_.has_value(); }

  /// The pending operations that are marked as adopted.
  std::size_t adopted = 0;

 private:
  class Away {
   public:
    Away(Station& station, Lock& lock);
    Away(const Away&) = delete;
    ~Away();

   private:
    Station& station_;
    Lock& lock_;
  };

  void let_go(const Operation& operation);

  std::uint32_t last_pulse_ = 0;
  shm::Time last_check_;
  shm::Duration silence_{};

  /// The operations that `admit` has held back, and since when there have been any.
  std::unordered_set<const Operation*> held_;
  shm::Time holding_since_;

  bool busy_ = false;
  bool turned_away_ = false;
  std::optional<shm::Error> closure_;
  std::optional<shm::Error> failure_;
  std::optional<shm::Error> unseen_error_;
  bool released_ = true;
  /// The failure is this rank's own word, not the daemon's.
  bool gave_up_ = false;
  bool left_unconfirmed_ = false;
};

}  // namespace huddle::client
