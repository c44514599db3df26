#include "libclient/memory/fork_copy.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>

#include "base/linux.h"

namespace huddle::client {
namespace {

using SegmentRanges = std::vector<SegmentRange>;

/// The pages of one allocation, or of several small ones that share pages. The child has either all
/// of them or none, because only a whole page can be made to fault.
struct PageRun {
  SegmentRange range;
  /// How many of its bytes have been touched, and so would be copied.
  std::size_t cost = 0;
  bool is_chosen = false;
};

/// Which pages of one segment have been touched, and which belong to the program's allocations.
struct SegmentUsage {
  SegmentRanges touched;
  std::vector<PageRun> runs;
};

/// The parts of a segment that have pages, in memory or in swap, at least as far as `end`. Returns
/// nothing if the kernel cannot tell.
std::optional<SegmentRanges> touched_ranges(int fd, std::size_t end) {
  SegmentRanges touched;
  for (off_t hole = 0; static_cast<std::size_t>(hole) < end;) {
    const off_t data = lseek(fd, hole, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    if (data < 0) return std::nullopt;
    hole = lseek(fd, data, SEEK_HOLE);
    if (hole <= data) return std::nullopt;
    touched.push_back({static_cast<std::size_t>(data), static_cast<std::size_t>(hole)});
  }
  return touched;
}

/// Calls `visit` with each part of `ranges` that lies within `bounds`.
void for_each_within(const SegmentRanges& ranges, SegmentRange bounds, const auto& visit) {
  auto range = std::partition_point(ranges.begin(), ranges.end(),
                                    [&](SegmentRange it) { return it.end <= bounds.begin; });
  for (; range != ranges.end() && range->begin < bounds.end; ++range) {
    visit(SegmentRange{std::max(range->begin, bounds.begin), std::min(range->end, bounds.end)});
  }
}

SegmentUsage usage_of(const ForkSource& source) {
  const auto page = static_cast<std::size_t>(getpagesize());
  std::vector<PageRun> runs;
  for (const SegmentRange allocation : source.allocations) {
    const std::size_t begin = allocation.begin / page * page;
    if (runs.empty() || runs.back().range.end <= begin) runs.push_back({{begin, begin}});
    runs.back().range.end = (allocation.end + page - 1) / page * page;
  }
  // If the kernel will not tell which pages are there, any of them may be.
  const SegmentRange whole{0, runs.back().range.end};
  SegmentRanges touched = touched_ranges(source.fd, whole.end).value_or(SegmentRanges{whole});
  for (PageRun& run : runs) {
    for_each_within(touched, run.range, [&](SegmentRange part) { run.cost += part.bytes(); });
  }
  return {std::move(touched), std::move(runs)};
}

void choose_smallest(std::vector<SegmentUsage>& usages, std::uint64_t limit) {
  std::vector<PageRun*> runs;
  for (SegmentUsage& usage : usages) {
    for (PageRun& run : usage.runs) runs.push_back(&run);
  }
  std::stable_sort(runs.begin(), runs.end(),
                   [](const PageRun* a, const PageRun* b) { return a->cost < b->cost; });
  for (PageRun* run : runs) {
    if (run->cost > limit) return;
    limit -= run->cost;
    run->is_chosen = true;
  }
}

// A process may have only so many mappings. So consecutive chosen runs share one, along with the
// gaps between them. A run that was not chosen must fault, and so ends the mapping.
void copy_chosen(const ForkSource& source, const SegmentUsage& usage) {
  const auto is_chosen = [](const PageRun& run) { return run.is_chosen; };
  const auto end = usage.runs.end();
  for (auto run = usage.runs.begin(); (run = std::find_if(run, end, is_chosen)) != end;) {
    SegmentRange range = run->range;
    SegmentRanges filled;
    for (; run != end && run->is_chosen; ++run) {
      range.end = run->range.end;
      for_each_within(usage.touched, run->range, [&](SegmentRange part) {
        if (filled.empty() || filled.back().end != part.begin) filled.push_back(part);
        filled.back().end = part.end;
      });
    }
    source.copy->add(source.fd, range, filled);
  }
}

bool read_range(int fd, SegmentRange range, std::byte* destination) {
  // Faulting all pages in at once is quicker than one by one.
  madvise(destination, range.bytes(), kPopulateWrite);
  for (std::size_t done = 0; done < range.bytes();) {
    const ssize_t bytes =
        pread(fd, destination + done, range.bytes() - done, static_cast<off_t>(range.begin + done));
    if (bytes < 0 && errno == EINTR) continue;
    if (bytes <= 0) return false;
    done += static_cast<std::size_t>(bytes);
  }
  return true;
}

void make_fault(std::span<std::byte> memory) {
  if (mmap(memory.data(), memory.size(), PROT_NONE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0) == MAP_FAILED) {
    // This fallback needs no new mapping, but it keeps the parent's pages alive until the child
    // ends.
    mprotect(memory.data(), memory.size(), PROT_NONE);
  }
}

}  // namespace

void ForkCopy::add(int fd, SegmentRange range, std::span<const SegmentRange> filled) {
  Part& part = parts_.emplace_back(Part{range});
  part.memory = mmap(nullptr, range.bytes(), PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (part.memory == MAP_FAILED) return parts_.pop_back();

  // Huge pages are quicker to get, but for scattered pages they would take far more than the limit.
  std::size_t cost = 0;
  for (const SegmentRange extent : filled) cost += extent.bytes();
  const bool is_dense = cost >= range.bytes() - range.bytes() / 8;
  madvise(part.memory, range.bytes(), is_dense ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);

  for (const SegmentRange extent : filled) {
    if (!read_range(fd, extent,
                    static_cast<std::byte*>(part.memory) + (extent.begin - range.begin))) {
      munmap(part.memory, range.bytes());
      return parts_.pop_back();
    }
  }
}

void ForkCopy::discard() {
  for (const Part& part : parts_) {
    if (part.memory != nullptr) munmap(part.memory, part.range.bytes());
  }
  parts_.clear();
}

void ForkCopy::move_over(std::span<std::byte> segment) {
  make_fault(segment);
  for (Part& part : parts_) {
    const std::size_t bytes = part.range.bytes();
    const std::span place = segment.subspan(part.range.begin, bytes);
    if (mremap(part.memory, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, place.data()) ==
        MAP_FAILED) {
      munmap(part.memory, bytes);
      // The failure may have left the range unmapped, and other memory could then be mapped there.
      make_fault(place);
      part.range.end = part.range.begin;
    }
    part.memory = nullptr;
  }
}

bool ForkCopy::holds(std::size_t offset) const {
  const auto part = std::partition_point(parts_.begin(), parts_.end(),
                                         [&](const Part& it) { return it.range.end <= offset; });
  return part != parts_.end() && part->range.begin <= offset;
}

void copy_for_fork(std::span<const ForkSource> sources, std::uint64_t limit) {
  std::vector<SegmentUsage> usages;
  usages.reserve(sources.size());
  for (const ForkSource& source : sources) usages.push_back(usage_of(source));
  choose_smallest(usages, limit);
  for (std::size_t i = 0; i < sources.size(); ++i) copy_chosen(sources[i], usages[i]);
}

}  // namespace huddle::client
