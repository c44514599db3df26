#pragma once

#include <deque>

#include "daemon/datapath/gpu.h"

namespace huddle::daemon {

struct P2pRequest;

/// Stages a request whose buffer is on a GPU. It does what the rank itself does for a private
/// buffer: it copies the fragments through a window, which here is pinned host memory.
class GpuStager {
 public:
  /// `stream` is null if the earlier work on the rank's CUDA stream has already ended.
  GpuStager(Gpu& gpu, GpuPointer buffer, GpuFuture stream)
      : gpu_(gpu), buffer_(std::move(buffer)), stream_(std::move(stream)) {}

  /// Starts the copies that can start, updates `request.ready`, and returns whether anything
  /// changed. The request must have begun.
  bool advance(P2pRequest& request);
  /// Whether all fragments of a receive have been copied to its GPU buffer.
  bool is_copied_out(const P2pRequest& request) const;

  /// Whether the GPUs of the two buffers have peer access to each other.
  bool reaches(const GpuStager& other) const {
    return (buffer_.memory->location + other.buffer_.memory->location).is_connected();
  }
  /// Copies a whole send into this receive, from GPU to GPU and with no window. It replaces
  /// `advance` for both requests.
  bool copy_directly(P2pRequest& receive, P2pRequest& send);

  /// Whether the earlier work on the rank's CUDA stream has ended.
  bool may_touch_buffer() const { return !stream_ || *stream_; }

 private:
  Gpu& gpu_;
  const GpuPointer buffer_;
  const GpuFuture stream_;
  GpuPointer window_;
  /// How many fragments have been copied. `copies_` holds the running copies of the next ones.
  std::uint32_t copied_ = 0;
  std::deque<GpuFuture> copies_;
};

}  // namespace huddle::daemon
