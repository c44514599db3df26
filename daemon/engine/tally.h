#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shm/error.h"
#include "shm/roster.h"
#include "shm/signature.h"

namespace huddle::daemon {

/// What some of a group's ranks passed to one call, in a size that does not grow with their number.
class Tally {
 public:
  void add(shm::Rank rank, const shm::Signature& signature);
  /// A rank's bad argument. The lowest such rank's is kept.
  void add(const shm::Error& rejection);
  /// `other` covers other ranks. Both orders give the same tally.
  void merge(const Tally& other);

  bool is_unanimous() const { return camps_.size() == 1 && !rejection_; }
  /// Why the call fails. For a mismatch it blames a rank outside the largest camp.
  std::optional<shm::Error> fault() const;

  void fields(auto& codec) { codec(camps_, rejection_); }

 private:
  /// The ranks that passed one signature.
  struct Camp {
    shm::Signature signature;
    std::uint32_t ranks = 0;
    shm::Rank lowest{};

    void fields(auto& codec) { codec(signature, ranks, lowest); }
  };

  void add(const Camp& camp);
  void keep_largest();

  /// Largest first.
  std::vector<Camp> camps_;
  std::optional<shm::Error> rejection_;
};

}  // namespace huddle::daemon
