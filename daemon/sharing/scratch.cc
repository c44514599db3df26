#include "daemon/sharing/scratch.h"

#include <algorithm>
#include <bit>
#include <new>

#include "kernels/copy.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kAlignment = 64;

std::size_t size_class_of(std::size_t bytes) {
  return std::bit_width(std::max(bytes, kAlignment) - 1);
}

}  // namespace

ScratchPool::Lease::~Lease() {
  if (buffer_.use_count() != 1) return;
  const std::lock_guard lock(pool_->mutex_);
  pool_->idle_[size_class_of(size_)].push_back(std::move(buffer_));
}

Region ScratchPool::Lease::region() const {
  return {{buffer_.get(), std::size_t{1} << size_class_of(size_)}, buffer_};
}

ScratchPool::Lease ScratchPool::acquire(std::size_t bytes) {
  Lease lease;
  if (bytes == 0) return lease;
  lease.pool_ = this;
  lease.size_ = bytes;
  const std::size_t size_class = size_class_of(bytes);
  if (const std::lock_guard lock(mutex_); !idle_[size_class].empty()) {
    lease.buffer_ = std::move(idle_[size_class].back());
    idle_[size_class].pop_back();
    return lease;
  }
  void* fresh = ::operator new (std::size_t{1} << size_class, std::align_val_t{kAlignment});
  lease.buffer_.reset(static_cast<std::byte*>(fresh),
                      [](std::byte* it) { ::operator delete (it, std::align_val_t{kAlignment}); });
  return lease;
}

ScratchPool::Lease ScratchPool::copy_of(std::span<const std::byte> bytes) {
  Lease lease = acquire(bytes.size());
  kernels::copy(lease.buffer_.get(), bytes.data(), bytes.size());
  return lease;
}

void ScratchPool::trim() {
  FreeLists unused;
  const std::lock_guard lock(mutex_);
  unused.swap(idle_);
}

}  // namespace huddle::daemon
