// How calls on CUDA tensors keep to stream order. This goes through PyTorch's device-neutral
// interface, so it builds for a PyTorch without CUDA too.
#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>

#include <mutex>
#include <vector>

namespace huddle::pytorch {

/// Where a group copies tensors on one GPU, beside the program's own work.
struct SideStreams {
  /// Waits for the submitters' streams, and fills what the C calls read.
  c10::Stream inbound;
  /// Stores results. It waits for no other stream, so later calls cannot hold up an earlier one.
  c10::Stream outbound;
};

/// The caching allocator keeps memory for each stream, so a group keeps to the same ones.
class GroupStreams {
 public:
  SideStreams on(at::Device device);

 private:
  std::mutex mutex_;
  std::vector<SideStreams> streams_;
};

/// The point of the submitter's current stream at which a call was made.
class StreamPoint {
 public:
  explicit StreamPoint(SideStreams side);

  /// The inbound stream, from now on behind this point.
  c10::Stream enter() const;
  c10::Stream outbound() const { return side_.outbound; }
  /// Waits for what the outbound stream holds, which every stream then sees.
  void finish() const;
  /// Has the allocator treat a new tensor as if the submitter's stream had made it.
  void record_on_submitter_stream(const at::Tensor& tensor) const;

 private:
  const SideStreams side_;
  const c10::Stream submitter_stream_;
  c10::Event point_;
};

}  // namespace huddle::pytorch
