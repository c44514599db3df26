#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/control/messages.h"
#include "daemon/engine/call.h"
#include "daemon/groups/member.h"
#include "shm/board.h"

namespace huddle::daemon {

struct Occupant {
  shm::Rank rank{};
  /// Null before the rank attaches, and after it has gone.
  Member* member = nullptr;
};

/// Reads what the ranks post on a board, believing none of it, and puts their entries together into
/// calls.
class Intake {
 public:
  struct Deadline {
    shm::Time when = shm::kNever;
    std::uint64_t call = 0;
    std::int64_t timeout_ms = 0;
  };

  Intake(const shm::Board& board, const shm::Roster& roster,
         const std::vector<Occupant>& occupants);

  /// Copies out new entries, and returns their earliest deadline, or nothing if there were none.
  /// Throws if a rank has corrupted its seat.
  std::optional<shm::Time> read(std::uint64_t completed, shm::Time now);
  /// The next call, once all of the node's ranks have posted it.
  std::unique_ptr<Call> take();
  /// Why some rank wants the group to fail, if one does.
  std::optional<shm::Error> find_quitter() const;

  Deadline earliest_deadline(std::uint64_t completed) const;
  std::vector<Report::Absentee> absent_from(std::uint64_t call) const;

 private:
  struct Arrival {
    /// Until it is taken.
    std::unique_ptr<Call> call;
    std::size_t entries = 0;
    Deadline deadline;
  };

  shm::Time read_entry(std::size_t seat, std::uint64_t number, shm::Time now);
  void describe(Call& call, std::size_t seat, const shm::BoardEntry& entry) const;
  shm::Error blame(std::size_t seat, huddle_status status, std::string_view deed) const;

  const shm::Board& board_;
  const shm::Roster& roster_;
  const std::vector<Occupant>& occupants_;
  /// How many entries have been read from each seat, and the most from any.
  std::vector<std::uint64_t> read_;
  std::uint64_t seen_ = 0;
  std::uint64_t taken_ = 0;
  std::array<Arrival, shm::kBoardDepth> arrivals_;
};

}  // namespace huddle::daemon
