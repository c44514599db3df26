#include "libclient/memory/heap.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>

#include "base/machine.h"
#include "base/text.h"
#include "libclient/process/environment.h"

namespace huddle::client {
namespace {

constexpr std::size_t kSmallestSegment = 4 << 20;

std::size_t page_size() { return static_cast<std::size_t>(getpagesize()); }

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

std::size_t alignment_for(std::size_t bytes) { return bytes < page_size() ? 64 : page_size(); }

/// How much of a segment an allocation takes.
std::size_t footprint(std::size_t bytes) {
  return round_up(std::max<std::size_t>(bytes, 1), alignment_for(bytes));
}

/// The process's segments and allocations. Locks are taken in the order fork_mutex(),
/// `release_mutex`, `mutex`, and a fork holds all three.
struct Heap final : ForkWatcher {
  struct Entry {
    Segment* segment;
    std::weak_ptr<Segment> owner;
  };

  Heap() { watch_forks(); }

  void before_fork() noexcept override;
  void in_parent() noexcept override;
  void in_child() override;

  /// Held while a large allocation's pages go back to the system, which takes too long to do under
  /// `mutex`, which every call needs. It keeps pages from vanishing while a fork counts them.
  std::mutex release_mutex;
  /// Set before the first segment is handed out, so that calls on private memory need no lock.
  std::atomic<bool> was_used = false;
  /// Guards the rest, and the segments.
  std::mutex mutex;

  std::map<const std::byte*, Entry> segments;
  std::map<const std::byte*, std::shared_ptr<Allocation>> allocations;
  std::vector<std::shared_ptr<Allocation>> quarantined;
  std::uint64_t last_id = 0;
  /// HUDDLE_FORK_LIMIT as read by the latest huddle_alloc, because a fork has no way to report a
  /// bad value.
  std::uint64_t fork_limit = 0;
};

// Inherited segments are private memory, which the kernel copies by itself.
void Heap::before_fork() noexcept {
  release_mutex.lock();
  mutex.lock();
  try {
    std::vector<ForkSource> sources;
    for (const auto& entry : allocations) {
      const Allocation& allocation = *entry.second;
      Segment& segment = *allocation.segment;
      if (segment.inherited()) continue;
      if (sources.empty() || sources.back().fd != segment.fd()) {
        sources.push_back({segment.fd(), &segment.fork_copy()});
      }
      sources.back().allocations.push_back(
          {allocation.offset, allocation.offset + footprint(allocation.bytes)});
    }
    copy_for_fork(sources, fork_limit);
  } catch (const std::bad_alloc&) {
    // The fork goes ahead, and the child faults on whatever has not been copied.
  }
}

void Heap::in_parent() noexcept {
  for (const auto& [address, entry] : segments) {
    if (!entry.segment->inherited()) entry.segment->fork_copy().discard();
  }
  mutex.unlock();
  release_mutex.unlock();
}

void Heap::in_child() {
  for (const auto& [address, entry] : segments) {
    if (!entry.segment->inherited()) entry.segment->inherit();
  }
  mutex.unlock();
  release_mutex.unlock();
}

// It is made under fork_mutex(), and not as a local static, because a child that was forked in the
// middle of that would wait for the static for ever. It is never destroyed.
Heap& heap() {
  static constinit std::atomic<Heap*> instance = nullptr;
  if (Heap* const made = instance.load(std::memory_order_acquire)) return *made;
  const std::lock_guard lock(fork_mutex());
  if (instance == nullptr) instance = new Heap;
  return *instance;
}

/// The entry with the greatest address that is not above `address`.
template <class Map>
const typename Map::value_type* at_or_below(const Map& map, const std::byte* address) {
  const auto above = map.upper_bound(address);
  return above == map.begin() ? nullptr : &*std::prev(above);
}

// The kernel does not count shared memory until it is touched, so an excessive request would
// succeed now and meet the OOM killer later.
void check_against_machine(std::size_t bytes) {
  if (const std::uint64_t total = total_memory(); bytes > total) {
    throw StatusError(HUDDLE_ERROR_QUOTA,
                      concat(bytes, " bytes are needed, but this machine has only ", total));
  }
}

}  // namespace

Segment::Segment(std::uint64_t id, std::size_t bytes)
    : id_(id),
      memfd_(shm::create_segment("huddle-heap", bytes)),
      mapping_(memfd_),
      free_(bytes, page_size()) {}

Segment::~Segment() {
  {
    const std::lock_guard lock(heap().mutex);
    heap().segments.erase(data());
  }
  if (inherited()) return;
  for (const auto& weak : connections_) {
    if (const auto connection = weak.lock()) connection->drop(id_);
  }
}

void Segment::share_with(const std::shared_ptr<Connection>& connection) {
  if (!connection->share(id_, fd())) return;
  const std::lock_guard lock(heap().mutex);
  std::erase_if(connections_, [](const auto& weak) { return weak.expired(); });
  connections_.push_back(connection);
}

std::optional<std::size_t> Segment::allocate_range(std::size_t bytes, std::size_t alignment) {
  return free_.take(bytes, alignment == page_size());
}

SegmentRange Segment::free_range(std::size_t offset, std::size_t bytes) {
  const auto [begin, end] = free_.give_back(offset, offset + bytes);
  const std::size_t page = page_size();
  return {std::max(round_up(begin, page), offset / page * page),
          std::min(end / page * page, round_up(offset + bytes, page))};
}

void Segment::release_pages(SegmentRange pages) const {
  if (pages.begin >= pages.end) return;
  if (inherited()) {
    madvise(data() + pages.begin, pages.bytes(), MADV_DONTNEED);
  } else {
    fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(pages.begin),
              static_cast<off_t>(pages.bytes()));
    ++heap_releases;
  }
}

void Segment::inherit() {
  fork_copy_.move_over({data(), size()});
  memfd_.reset();
}

Allocation::~Allocation() {
  const std::size_t length = footprint(bytes);
  // A small allocation shares its pages, and only the free list can tell which of them are unused.
  const bool owns_its_pages = alignment_for(bytes) == page_size();
  if (owns_its_pages) {
    const std::lock_guard lock(heap().release_mutex);
    segment->release_pages({offset, offset + length});
  }
  const std::lock_guard lock(heap().mutex);
  const SegmentRange unused = segment->free_range(offset, length);
  if (!owns_its_pages) segment->release_pages(unused);
}

std::shared_ptr<Allocation> reserve(std::size_t bytes) {
  check_against_machine(bytes);
  const std::size_t needed = footprint(bytes);

  std::shared_ptr<Segment> segment;
  // The lock is declared after `segment`, whose destructor may take the same mutex.
  const std::lock_guard lock(heap().mutex);
  std::optional<std::size_t> offset;
  std::size_t heap_bytes = 0;
  for (const auto& [address, entry] : heap().segments) {
    if (entry.segment->inherited()) continue;
    heap_bytes += entry.segment->size();
    offset = entry.segment->allocate_range(needed, alignment_for(bytes));
    // This is null if the segment's last owner has just let go, and it is about to be unmapped.
    if (offset) segment = entry.owner.lock();
    if (segment) break;
  }
  if (!segment) {
    const std::size_t size = std::max({needed, kSmallestSegment, heap_bytes / 4});
    segment = std::make_shared<Segment>(++heap().last_id, round_up(size, page_size()));
    heap().was_used = true;
    heap().segments.emplace(segment->data(), Heap::Entry{segment.get(), segment});
    offset = segment->allocate_range(needed, alignment_for(bytes));
  }
  return std::make_shared<Allocation>(segment, offset.value(), bytes);
}

void* allocate(std::size_t bytes) {
  const std::uint64_t limit = fork_limit();
  const std::shared_ptr<Allocation> allocation = reserve(bytes);
  const std::lock_guard lock(heap().mutex);
  heap().fork_limit = limit;
  std::byte* memory = allocation->segment->data() + allocation->offset;
  heap().allocations.emplace(memory, allocation);
  ++heap_changes;
  return memory;
}

void deallocate(void* memory) {
  if (memory == nullptr) return;
  std::unique_lock lock(heap().mutex);
  const auto removed = heap().allocations.extract(static_cast<const std::byte*>(memory));
  ++heap_changes;
  lock.unlock();
  if (removed.empty()) {
    throw StatusError(
        HUDDLE_ERROR_ARGUMENT,
        "huddle_free was passed a pointer that is not from huddle_alloc, or is already free");
  }
}

std::shared_ptr<Allocation> find_allocation(const void* buffer, std::size_t bytes,
                                            const char* role) {
  if (!heap().was_used) return nullptr;
  const auto* address = static_cast<const std::byte*>(buffer);
  const std::lock_guard lock(heap().mutex);
  const auto* containing = at_or_below(heap().segments, address);
  if (containing == nullptr || address >= containing->first + containing->second.segment->size())
    return nullptr;

  const auto* found = at_or_below(heap().allocations, address);
  if (found == nullptr || address >= found->first + footprint(found->second->bytes)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(role, " in huddle_alloc memory that was freed"));
  }
  const std::byte* end = found->first + found->second->bytes;
  const std::size_t room = address < end ? static_cast<std::size_t>(end - address) : 0;
  if (bytes > room) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(role, " of ", bytes, " bytes where its allocation has ", room));
  }
  Segment& segment = *containing->second.segment;
  if (!segment.inherited()) return found->second;
  if (!segment.fork_copy().holds(found->second->offset)) {
    throw StatusError(
        HUDDLE_ERROR_ARGUMENT,
        concat(role, " in huddle_alloc memory that was not copied when this process was ",
               "forked, because it was beyond HUDDLE_FORK_LIMIT or memory ran out"));
  }
  return nullptr;
}

void quarantine(std::shared_ptr<Allocation> allocation) {
  if (!allocation) return;
  const std::lock_guard lock(heap().mutex);
  heap().quarantined.push_back(std::move(allocation));
}

}  // namespace huddle::client
