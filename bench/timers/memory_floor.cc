// A floor: ranks sum private buffers through shared memory, with no matching, checks or metrics.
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

/// In floats.
constexpr std::size_t kFragment = 64 << 10;
/// Each rank uses so many by turns, so that a post has left its readers' caches when it is
/// rewritten.
constexpr std::size_t kPosts = 8;
/// In floats. Up to here, each rank sums everything.
constexpr std::size_t kLargestWhole = 4 << 10;

struct alignas(4096) Post {
  std::array<float, kFragment> values;
  std::atomic<std::uint64_t> round;
  /// Used if it suffices, because it shares a cache line with the count.
  std::array<float, 14> few;

  float* room_for(std::size_t count) { return count <= few.size() ? few.data() : values.data(); }
};

class MemoryFloor : public Library {
 public:
  explicit MemoryFloor(const Assignment& assignment)
      : rank_(static_cast<std::size_t>(assignment.rank)),
        size_(static_cast<std::size_t>(assignment.size)),
        yields_(assignment.setting == "yielding"),
        sources_(size_) {
    const std::size_t bytes = kPosts * size_ * sizeof(Post);
    const Descriptor file(
        open((assignment.directory + "/posts").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600),
        "cannot open the posts");
    void* memory = ftruncate(file.get(), static_cast<off_t>(bytes)) == 0
                       ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
                       : MAP_FAILED;
    if (memory == MAP_FAILED) throw system_error("cannot map the posts");
    posts_ = static_cast<Post*>(memory);
  }

  std::string version() const override { return "a bare shared-memory loop"; }

  void allreduce(std::span<float> values) override {
    const std::size_t ranks = std::max<std::size_t>(size_, 1);
    for (std::size_t at = 0; at < values.size(); at += kFragment) {
      const std::span<float> piece = values.subspan(at, std::min(kFragment, values.size() - at));
      if (piece.size() <= kLargestWhole) {
        exchange(piece, {0, 0});
        sum(piece, {0, piece.size()}, nullptr);
        continue;
      }
      const auto share = [&](std::size_t rank) {
        return Range{piece.size() * rank / ranks, piece.size() * (rank + 1) / ranks};
      };
      exchange(piece, share(rank_));
      sum(piece, share(rank_), post(rank_, round_ + 1).values.data());
      barrier();
      for (std::size_t rank = 0; rank < size_; ++rank) {
        if (rank != rank_) copy(piece.data(), post(rank, round_).values.data(), share(rank));
      }
    }
  }

  void barrier() override {
    ++round_;
    post(rank_, round_).round.store(round_, std::memory_order_release);
    for (std::size_t rank = 0; rank < size_; ++rank) {
      while (post(rank, round_).round.load(std::memory_order_acquire) != round_) {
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

  Post& post(std::size_t rank, std::uint64_t round) const {
    return posts_[kPosts * rank + round % kPosts];
  }

  void exchange(std::span<float> piece, Range kept) {
    float* own = post(rank_, round_ + 1).room_for(piece.size());
    copy(own, piece.data(), {0, kept.begin});
    copy(own, piece.data(), {kept.end, piece.size()});
    barrier();
  }

  void sum(std::span<float> piece, Range range, float* also) {
    for (std::size_t rank = 0; rank < size_; ++rank) {
      const float* source =
          rank == rank_ ? piece.data() : post(rank, round_).room_for(piece.size());
      sources_[rank] = reinterpret_cast<const std::byte*>(source);
    }
    const std::array results{reinterpret_cast<std::byte*>(piece.data()),
                             reinterpret_cast<std::byte*>(also)};
    kernels::run({.sources = sources_, .destinations = {results.data(), also != nullptr ? 2U : 1U}},
                 range.begin, range.end);
  }

  const std::size_t rank_;
  const std::size_t size_;
  const bool yields_;
  std::vector<const std::byte*> sources_;
  Post* posts_ = nullptr;
  std::uint64_t round_ = 0;
};

}  // namespace

std::unique_ptr<Library> join(const Assignment& assignment) {
  return std::make_unique<MemoryFloor>(assignment);
}

}  // namespace huddle::bench
