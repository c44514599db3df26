#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <vector>

namespace huddle::daemon {

/// The daemon's own working memory. The buffer given back last is lent first, so it is in cache.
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
  /// Frees the buffers that are not on loan.
  void trim();

 private:
  /// By the logarithm of their size.
  std::array<std::vector<std::byte*>, 64> idle_;
};

}  // namespace huddle::daemon
