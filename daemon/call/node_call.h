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

/// One rank's buffers for one call. They have already been checked against the rank's mappings.
struct RankBuffers {
  shm::Shape shape;
  /// The list that came with the call: the counts of a v form, or the shape of a sparse tensor.
  std::vector<std::uint64_t> list;
  std::uint64_t sparse_entries = 0;
  /// Counts this call against its user's quota of calls in flight.
  Charge charge;
  Time posted;

  RankMemory in;
  RankMemory out;
  /// Becomes true when the earlier work on the rank's CUDA stream has ended. It is null if there
  /// was none left when the rank posted the call.
  GpuFuture stream;

  /// The rank's staging slots. Slice k uses slot (first_slot + k) % slot_count, once the rank's
  /// count in `slots_filled` has passed first_slot + k.
  Region slots;
  std::uint32_t slot_count = 1;
  std::uint64_t first_slot = 0;
  const std::atomic<std::uint64_t>* slots_filled = nullptr;

  /// How many of the call's slices pass through the staging slots.
  std::uint32_t staged_slices = 0;

  bool awaits_stream() const { return stream && !*stream; }
  bool is_ready_for(std::uint32_t slice) const {
    if (awaits_stream()) return false;
    return slice >= staged_slices || slots_filled->load() > first_slot + slice;
  }
};

/// One collective call on one node: the calls of all its local ranks, taken together. The session
/// builds it from the ranks' submissions, and the engine runs it.
struct NodeCall {
  std::uint64_t number = 0;
  /// Covers this node's ranks at first, and all ranks once the engine has finished the call.
  SignatureSummary summary;
  /// Except for `signature.collective`, the signature, the buffers and the scales are valid only if
  /// the summary is unanimous. `buffers` and `scales` are indexed by local rank.
  shm::Signature signature;
  std::vector<RankBuffers> buffers;
  std::vector<double> scales;
  /// Null unless some buffer is on a GPU, and is used in place.
  Gpu* gpu = nullptr;
  /// Some rank copies a buffer from or to its GPU itself.
  bool stages_gpu_memory = false;

  /// Runs from the time when the first of the node's ranks posted the call.
  Stopwatch stopwatch;

  // The engine fills in the rest.

  shm::AlgorithmChoice choice;
  /// The size of one rank's larger buffer.
  std::uint64_t bytes = 0;
  /// The result of a sparse allreduce, laid out as shm::SparseResult describes.
  Descriptor sparse_result;
  std::uint64_t sparse_entries = 0;
};

}  // namespace huddle::daemon
