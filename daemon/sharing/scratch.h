#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <mutex>
#include <string_view>
#include <vector>

#include "daemon/sharing/region.h"

namespace huddle::daemon {

/// A pool of working memory, which any thread may use. The buffer that was released last is handed
/// out first, because it is likely to be in the cache.
class ScratchPool {
 public:
  /// A buffer, which goes back to the pool with its lease. But if a transport still holds the
  /// buffer's Region then, it is freed with that instead.
  class Lease {
   public:
    Lease() = default;
    Lease(Lease&& other) noexcept { *this = std::move(other); }
    Lease& operator=(Lease&& other) noexcept {
      std::swap(pool_, other.pool_);
      std::swap(buffer_, other.buffer_);
      std::swap(size_, other.size_);
      return *this;
    }
    ~Lease();

    explicit operator bool() const { return buffer_ != nullptr; }
    std::span<std::byte> bytes() const { return {buffer_.get(), size_}; }
    std::string_view text() const { return {reinterpret_cast<const char*>(buffer_.get()), size_}; }
    Region region() const;

   private:
    friend class ScratchPool;

    ScratchPool* pool_ = nullptr;
    std::shared_ptr<std::byte> buffer_;
    std::size_t size_ = 0;
  };

  Lease acquire(std::size_t bytes);
  Lease copy_of(std::span<const std::byte> bytes);
  /// Frees the buffers that are not in use.
  void trim();

 private:
  /// Indexed by the base-2 logarithm of the buffers' size.
  using FreeLists = std::array<std::vector<std::shared_ptr<std::byte>>, 64>;

  std::mutex mutex_;
  FreeLists idle_;
};

}  // namespace huddle::daemon
