#pragma once

#include <optional>
#include <vector>

#include "daemon/groups/member.h"
#include "daemon/sharing/account.h"
#include "shm/board.h"

namespace huddle::daemon {

/// A board, and who sits at it.
struct Seating {
  const shm::Board& board;
  const shm::Roster& roster;
  const std::vector<Occupant>& occupants;
  Account& account;

  std::size_t size() const { return occupants.size(); }

  /// "rank 2 (pid 8141 on node-b) " and the deed.
  shm::Error blame(std::size_t seat, huddle_status status, std::string_view deed) const;
  /// Why some rank wants the group to fail, if one does.
  std::optional<shm::Error> find_quitter() const;
  /// For one call in flight. Throws, blaming the rank, at the quota.
  Charge charge_call(std::size_t seat) const;
  /// Null for a staged buffer. `owner` keeps the memory mapped. Throws, blaming the rank, unless
  /// all of the bytes lie in one of its segments.
  std::byte* resolve(std::size_t seat, const shm::BufferRef& buffer, std::uint64_t bytes,
                     std::shared_ptr<const void>& owner) const;
};

}  // namespace huddle::daemon
