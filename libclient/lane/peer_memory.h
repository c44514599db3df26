#pragma once

#include <span>
#include <vector>

#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// Reads the buffers of the node's other ranks with process_vm_readv, so that a block takes one
/// copy instead of two. It never writes to another process.
///
/// It makes the call only where a refusal is sure to be silent. Yama logs each one, and a seccomp
/// filter may answer with SIGSYS.
class PeerMemory {
 public:
  /// A larger block is read in pieces, so that the reader stays responsive.
  static constexpr std::size_t kMaxReadBytes = 1 << 20;

  /// Publishes what the other ranks need in order to read this one.
  explicit PeerMemory(RankQueues& queues);
  PeerMemory(const PeerMemory&) = delete;

  /// Whether this rank can read that one's memory. The first call tries it out, which any thread
  /// may do without a lock.
  bool can_read(std::size_t local_rank);
  /// The same for the other local ranks, as far as a set's worth of them shows.
  bool can_read_others();

  /// Returns false if the kernel refuses, or if what was read may be wrong. A rank may reuse its
  /// buffer once its call has failed, which the flag `has_failed` of the CompletionQueue shows, or
  /// the rank's own abort does. This needs no lock.
  bool read(std::size_t local_rank, std::uint64_t address, std::span<std::byte> to,
            const std::atomic<std::uint32_t>& has_failed) const;
  /// Makes `can_read_others` false from now on.
  void give_up() { access_to_all_ = Access::kDenied; }

 private:
  enum class Access : std::uint8_t { kUntried, kAllowed, kDenied };

  bool copy_from(std::size_t local_rank, std::uint64_t address, std::span<std::byte> to) const;

  RankQueues& queues_;
  const std::uint64_t cookie_;
  const std::uint64_t pid_namespace_;
  std::vector<std::atomic<Access>> access_;
  Access access_to_all_ = Access::kUntried;
};

}  // namespace huddle::client
