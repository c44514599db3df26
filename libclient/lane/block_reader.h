#pragma once

#include "libclient/call/call.h"
#include "libclient/lane/peer_memory.h"

namespace huddle::client {

/// Makes the output of a call that only moves data by reading the other ranks' inputs where they
/// are. It works a piece at a time, and needs no lock.
class BlockReader {
 public:
  enum class Outcome { kMore, kDone, kUnreadable };

  /// Whether this rank's buffers allow it. Its input must not change until all ranks have read it.
  static bool suits(const CollectiveCall& call) {
    return call.signature.form != shm::CountForm::kCoalesced && !call.in.is_by_block &&
           (call.signature.collective != shm::Collective::kAlltoall || !call.in.overlaps(call.out));
  }

  BlockReader(RankQueues& queues, PeerMemory& memory) : queues_(queues), memory_(memory) {}

  /// Every rank must have published its header for the call.
  Outcome read_next(const CollectiveCall& call);

 private:
  /// Where the block that this rank needs starts in that rank's input, in elements.
  std::uint64_t start_in(const CollectiveCall& call, std::size_t from) const;

  RankQueues& queues_;
  PeerMemory& memory_;
  /// How many blocks of the output are done, and how many bytes of the next one.
  std::uint32_t blocks_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace huddle::client
