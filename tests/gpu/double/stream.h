#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <thread>

#include "tests/gpu/double/process.h"

namespace huddle::cuda_double {

/// Runs operations in order on a thread of its own, each well after it was queued.
class Stream {
 public:
  /// Checks the handle, and that its GPU is current. NULL is the default stream.
  static Stream& of(Process& process, CUstream handle);

  explicit Stream(Process& process);
  Stream(const Stream&) = delete;
  /// Without the world's lock, since it finishes its work first.
  ~Stream();

  const int gpu;
  bool is_capturing = false;

  /// After all that it holds now.
  StreamPosition end() const { return {index_, queued_}; }
  void add(std::function<void()> operation);
  /// Holds back later operations until the moment has come.
  void wait_for(StreamPosition position);
  /// For the next operation. Checks that it may use the range, and that whatever another stream
  /// does to it is known to come first. Returns where the bytes really are.
  std::byte* touch(const Region& region, CUdeviceptr address, std::size_t bytes, bool writes);

 private:
  using Clock = std::chrono::steady_clock;

  void run();

  Process& process_;
  const std::size_t index_;
  std::uint64_t queued_ = 0;
  /// By stream.
  std::map<std::size_t, std::uint64_t> waited_for_;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::pair<Clock::time_point, std::function<void()>>> operations_;
  bool is_closing_ = false;
  std::thread thread_;
};

/// If it has, that is known from now on. With the world's lock.
bool has_reached(World& world, StreamPosition position);
/// Without it.
void await(World& world, StreamPosition position);

}  // namespace huddle::cuda_double
