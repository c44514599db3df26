// The memory floor: a minimal allreduce that shows how fast the machine can be. Ranks sum private
// buffers through shared memory, with no matching of calls, no checks and no metrics.
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>

#include "base/descriptor.h"
#include "bench/timers/library.h"
#include "kernels/copy.h"
#include "kernels/fold.h"

namespace huddle::bench {
namespace {

/// The number of floats that are exchanged at a time.
constexpr std::size_t kFragment = 64 << 10;
/// Each rank uses this many slots in rotation, so that a slot has left its readers' caches by the
/// time that it is rewritten.
constexpr std::size_t kSlots = 8;
/// Up to this many floats, each rank sums the whole vector. Above it, each sums only its share.
constexpr std::size_t kLargestUnsplit = 4 << 10;

struct alignas(4096) Slot {
  std::array<float, kFragment> values;
  std::atomic<std::uint64_t> round;
  /// A very small vector goes here instead of in `values`, so that it shares a cache line with
  /// `round`.
  std::array<float, 14> inline_values;

  float* buffer_for(std::size_t count) {
    return count <= inline_values.size() ? inline_values.data() : values.data();
  }
};

class MemoryFloor : public AllreduceLibrary {
 public:
  explicit MemoryFloor(const Assignment& assignment)
      : rank_(static_cast<std::size_t>(assignment.rank)),
        size_(static_cast<std::size_t>(assignment.size)),
        yields_(assignment.setting == "yielding"),
        sources_(size_) {
    const std::size_t bytes = kSlots * size_ * sizeof(Slot);
    const Descriptor file(
        open((assignment.directory + "/slots").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
        "cannot open the slots");
    void* memory = ftruncate(file.get(), static_cast<off_t>(bytes)) == 0
                       ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED) throw system_error("cannot map the slots");
    slots_ = static_cast<Slot*>(memory);
  }

  std::string version() const override { return "a bare shared-memory loop"; }

  void allreduce(std::span<float> values) override {
    const std::size_t ranks = std::max<std::size_t>(size_, 1);
    for (std::size_t at = 0; at < values.size(); at += kFragment) {
      const std::span<float> fragment = values.subspan(at, std::min(kFragment, values.size() - at));
      if (fragment.size() <= kLargestUnsplit) {
        exchange(fragment, {0, 0});
        sum(fragment, {0, fragment.size()}, nullptr);
        continue;
      }
      const auto share = [&](std::size_t rank) {
        return Range{fragment.size() * rank / ranks, fragment.size() * (rank + 1) / ranks};
      };
      exchange(fragment, share(rank_));
      sum(fragment, share(rank_), slot(rank_, round_ + 1).values.data());
      barrier();
      for (std::size_t rank = 0; rank < size_; ++rank) {
        if (rank != rank_) copy(fragment.data(), slot(rank, round_).values.data(), share(rank));
      }
    }
  }

  void barrier() override {
    ++round_;
    slot(rank_, round_).round.store(round_, std::memory_order_release);
    for (std::size_t rank = 0; rank < size_; ++rank) {
      while (slot(rank, round_).round.load(std::memory_order_acquire) != round_) {
        if (yields_) sched_yield();
      }
    }
  }

 private:
  struct Range {
    std::size_t begin;
    std::size_t end;
  };

  static void copy(float* to, const float* from, Range range) {
    kernels::copy(reinterpret_cast<std::byte*>(to + range.begin),
                  reinterpret_cast<const std::byte*>(from + range.begin),
                  (range.end - range.begin) * sizeof(float));
  }

  Slot& slot(std::size_t rank, std::uint64_t round) const {
    return slots_[kSlots * rank + round % kSlots];
  }

  void exchange(std::span<float> fragment, Range kept) {
    float* own = slot(rank_, round_ + 1).buffer_for(fragment.size());
    copy(own, fragment.data(), {0, kept.begin});
    copy(own, fragment.data(), {kept.end, fragment.size()});
    barrier();
  }

  void sum(std::span<float> fragment, Range range, float* also) {
    for (std::size_t rank = 0; rank < size_; ++rank) {
      const float* source =
          rank == rank_ ? fragment.data() : slot(rank, round_).buffer_for(fragment.size());
      sources_[rank] = reinterpret_cast<const std::byte*>(source);
    }
    const std::array results{reinterpret_cast<std::byte*>(fragment.data()),
                             reinterpret_cast<std::byte*>(also)};
    kernels::run({.sources = sources_, .destinations = {results.data(), also != nullptr ? 2U : 1U}},
                 range.begin, range.end);
  }

  const std::size_t rank_;
  const std::size_t size_;
  const bool yields_;
  std::vector<const std::byte*> sources_;
  Slot* slots_ = nullptr;
  std::uint64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<MemoryFloor>(assignment);
}

}  // namespace huddle::bench
