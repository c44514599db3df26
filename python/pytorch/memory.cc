#include "python/pytorch/memory.h"

#include <ATen/EmptyTensor.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <mutex>

#include "python/pytorch/errors.h"
#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

constexpr std::size_t kMaxCachedBytes = std::size_t{512} << 20;
constexpr std::size_t kMaxCachedBlocks = 256;

class BlockCache;

struct Block {
  void* memory = nullptr;
  std::size_t bytes = 0;
  /// After a fork, this tells the parent's blocks from the child's.
  const BlockCache* owner = nullptr;
  /// The cache's generation when the block was allocated. Older blocks are not reused.
  unsigned generation = 0;
};

/// Keeps freed blocks of shared memory for reuse. huddle_free returns pages to the system, and
/// faulting them in again costs more than a collective on them. A training step asks for the same
/// sizes as the step before it.
class BlockCache {
 public:
  Block take(std::size_t bytes) {
    // Round up to one of eight sizes for each power of two. Pages that are never touched cost
    // nothing.
    const std::size_t unit = std::max<std::size_t>(std::bit_floor(bytes) / 8, 64);
    Block block{.bytes = bytes > kMaxCachedBytes ? bytes : (bytes + unit - 1) / unit * unit,
                .owner = this};
    const std::lock_guard lock(mutex_);
    block.generation = generation_;
    const auto found = std::find_if(blocks_.begin(), blocks_.end(),
                                    [&](const Block& it) { return it.bytes == block.bytes; });
    if (found != blocks_.end()) {
      block = *found;
      blocks_.erase(found);
      bytes_ -= block.bytes;
    } else if (huddle_alloc(block.bytes, &block.memory) != HUDDLE_OK) {
      throw c10::OutOfMemoryError(std::string(huddle_last_error()));
    }
    return block;
  }

  void release_block(const Block& block) {
    const std::lock_guard lock(mutex_);
    if (block.owner != this || block.generation != generation_ || block.bytes > kMaxCachedBytes) {
      huddle_free(block.memory);
      return;
    }
    blocks_.push_front(block);
    bytes_ += block.bytes;
    while (bytes_ > kMaxCachedBytes || blocks_.size() > kMaxCachedBlocks) evict();
  }

  void quarantine() {
    const std::lock_guard lock(mutex_);
    ++generation_;
    while (!blocks_.empty()) evict();
  }

  /// Empties the cache before each fork, and keeps it locked until the fork is over. A forked child
  /// gets a copy of every allocation up to a limit, which cached blocks would use up.
  ///
  /// This must be called after a huddle_alloc. The library's fork handlers are then older, and so
  /// run later, which takes the cache's mutex before the library's, as everywhere else.
  static void empty_before_forks() {
    const auto prepare = [] {
      BlockCache& cache = per_process<BlockCache>();
      cache.mutex_.lock();
      while (!cache.blocks_.empty()) cache.evict();
    };
    // The child makes a cache of its own.
    const auto in_parent = [] { per_process<BlockCache>().mutex_.unlock(); };
    [[maybe_unused]] static const int registered = pthread_atfork(prepare, in_parent, nullptr);
  }

 private:
  void evict() {
    huddle_free(blocks_.back().memory);
    bytes_ -= blocks_.back().bytes;
    blocks_.pop_back();
  }

  std::mutex mutex_;
  /// The most recently freed block comes first.
  std::deque<Block> blocks_;
  std::size_t bytes_ = 0;
  unsigned generation_ = 0;
};

class SharedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::Device(c10::kCPU)};
    auto* block = new Block(per_process<BlockCache>().take(bytes));
    BlockCache::empty_before_forks();
    return {block->memory, block, release, c10::Device(c10::kCPU)};
  }

  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static void release(void* context) {
    const std::unique_ptr<Block> block(static_cast<Block*>(context));
    per_process<BlockCache>().release_block(*block);
  }
};

}  // namespace

at::Tensor shared_empty(at::IntArrayRef sizes, at::ScalarType dtype) {
  static auto* const allocator = new SharedAllocator;
  return at::detail::empty_generic(sizes, allocator, c10::DispatchKeySet(c10::DispatchKey::CPU),
                                   dtype, std::nullopt);
}

void quarantine_shared_memory() { per_process<BlockCache>().quarantine(); }

}  // namespace huddle::pytorch
