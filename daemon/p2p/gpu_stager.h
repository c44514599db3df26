#pragma once

#include <deque>

#include "daemon/datapath/gpu.h"

namespace huddle::daemon {

struct P2pRequest;

/// Moves a parcel whose buffer is on a GPU. It stands where the rank stands for a staged parcel,
/// and copies the pieces through a window, of pinned memory.
class GpuStager {
 public:
  /// `stream` is null if the rank's earlier work has ended already.
  GpuStager(Gpu& gpu, GpuPointer buffer, GpuFuture stream)
      : gpu_(gpu), buffer_(std::move(buffer)), stream_(std::move(stream)) {}

  /// For a parcel that has begun. Starts the copies that can start, brings `parcel.ready` up to
  /// date, and reports whether anything changed.
  bool advance(P2pRequest& request);
  /// Whether all that has moved into a receive's window is in its buffer.
  bool is_copied_out(const P2pRequest& request) const;

  /// Whether the two buffers' GPUs can reach each other.
  bool reaches(const GpuStager& other) const {
    return (buffer_.memory->location + other.buffer_.memory->location).is_connected();
  }
  /// In place of `advance` on both: copies a send to this receive, whole and with no window.
  bool copy_directly(P2pRequest& receive, P2pRequest& send);

  /// Whether the rank's earlier work has ended.
  bool may_touch_buffer() const { return !stream_ || *stream_; }

 private:
  Gpu& gpu_;
  const GpuPointer buffer_;
  const GpuFuture stream_;
  GpuPointer window_;
  /// The pieces below this have been copied, and those of `copies_` follow.
  std::uint32_t copied_ = 0;
  std::deque<GpuFuture> copies_;
};

}  // namespace huddle::daemon
