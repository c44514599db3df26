#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

namespace huddle::daemon {

/// A pool of working memory for the daemon's event loop. The buffer that was released last is
/// handed out first, because it is likely to be in the cache.
class ScratchPool {
 public:
  struct Release {
    ScratchPool* pool;
    std::size_t size_class;
    void operator()(std::byte* buffer) const { pool->idle_[size_class].push_back(buffer); }
  };
  using Lease = std::unique_ptr<std::byte, Release>;

  ScratchPool() = default;
  ScratchPool(const ScratchPool&) = delete;
  ~ScratchPool() { trim(); }

  Lease acquire(std::size_t bytes);
  /// Frees the buffers that are not in use.
  void trim();

 private:
  /// The free buffers, indexed by the base-2 logarithm of their size.
  std::array<std::vector<std::byte*>, 64> idle_;
};

}  // namespace huddle::daemon
