#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "daemon/call/summary.h"
#include "daemon/datapath/gpu.h"
#include "daemon/datapath/stopwatch.h"
#include "daemon/sharing/account.h"
#include "shm/collective/shape.h"

namespace huddle::daemon {

/// One rank's buffers for one call, already checked against their mappings.
struct RankBuffers {
  shm::Shape shape;
  /// The numbers that came with the call.
  std::vector<std::uint64_t> list;
  std::uint64_t sparse_entries = 0;
  /// For one call in flight.
  Charge charge;
  Time posted;

  RankMemory in;
  RankMemory out;
  /// For the rank's earlier work on its GPU, unless that had ended when it posted.
  GpuFuture stream;

  /// The rank's kWindow slots. Slice k uses the one numbered first_slot + k.
  std::byte* slots = nullptr;
  std::uint64_t first_slot = 0;
  const std::atomic<std::uint64_t>* slots_filled = nullptr;

  /// How many slices use the slots.
  std::uint32_t staged_slices = 0;

  bool awaits_stream() const { return stream && !*stream; }
  bool is_ready_for(std::uint32_t slice) const {
    if (awaits_stream()) return false;
    return slice >= staged_slices || slots_filled->load() > first_slot + slice;
  }
};

/// One collective, as this node's ranks have posted it.
struct NodeCall {
  std::uint64_t number = 0;
  /// Of this node's ranks at first, and of all ranks once the engine has finished the call.
  SignatureSummary summary;
  /// Apart from the collective, these mean nothing unless the tally is unanimous.
  shm::Signature signature;
  std::vector<RankBuffers> buffers;
  std::vector<double> scales;
  /// Null unless some buffer is on a GPU.
  Gpu* gpu = nullptr;

  /// From when the first of the node's ranks posted it.
  Stopwatch stopwatch;

  // From the engine.

  shm::AlgorithmChoice choice;
  /// One rank's larger buffer.
  std::uint64_t bytes = 0;
  /// As in shm::SparseResult.
  Descriptor sparse_result;
  std::uint64_t sparse_entries = 0;
};

}  // namespace huddle::daemon
