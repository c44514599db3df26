#include "daemon/datapath/scratch.h"

#include <algorithm>
#include <bit>
#include <new>

namespace huddle::daemon {
namespace {

constexpr std::size_t kCacheLine = 64;

}  // namespace

ScratchPool::Lease ScratchPool::acquire(std::size_t bytes) {
  const std::size_t size_class = std::bit_width(std::max(bytes, kCacheLine) - 1);
  std::vector<std::byte*>& idle = idle_[size_class];
  if (idle.empty()) {
    idle.push_back(static_cast<std::byte*>(
        ::operator new (std::size_t{1} << size_class, std::align_val_t{kCacheLine})));
  }
  Lease lease(idle.back(), {this, size_class});
  idle.pop_back();
  return lease;
}

void ScratchPool::trim() {
  for (std::vector<std::byte*>& idle : idle_) {
    for (std::byte* buffer : idle) ::operator delete (buffer, std::align_val_t{kCacheLine});
    idle.clear();
  }
}

}  // namespace huddle::daemon
