#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/control/messages.h"
#include "daemon/engine/call.h"
#include "daemon/groups/seating.h"

namespace huddle::daemon {

/// Reads what the ranks post on a board, believing none of it, and puts their entries together into
/// calls.
class Intake {
 public:
  struct Deadline {
    shm::Time when = shm::kNever;
    std::uint64_t call = 0;
    std::int64_t timeout_ms = 0;
  };

  explicit Intake(const Seating& seating) : seating_(seating), read_(seating.size()) {}

  /// Copies out new entries, and returns their earliest deadline, or nothing if there were none.
  /// Throws if a rank has corrupted its seat.
  std::optional<shm::Time> read(std::uint64_t completed, shm::Time now);
  /// The next call, once all of the node's ranks have posted it.
  std::unique_ptr<Call> take();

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
  void read_list(Call& call, std::size_t seat, const shm::Signature& signature) const;

  const Seating& seating_;
  /// How many entries have been read from each seat, and the most from any.
  std::vector<std::uint64_t> read_;
  std::uint64_t seen_ = 0;
  std::uint64_t taken_ = 0;
  std::array<Arrival, shm::kBoardDepth> arrivals_;
};

}  // namespace huddle::daemon
