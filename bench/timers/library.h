#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>

#include "bench/timers/calls.h"

namespace huddle::bench {

/// What a rank is told when it is started.
struct Assignment {
  int rank = 0;
  int size = 0;
  /// A directory that all ranks share, through which they can find each other.
  std::string directory;
  /// This rank's IP address, for a library that has to be told it.
  std::string address;
  /// Which of the library's settings to use.
  std::string setting;
};

using Memory = std::unique_ptr<void, void (*)(void*)>;
/// Makes one blocking call, with arguments that were prepared beforehand.
using BoundCall = std::function<void()>;

/// One rank of a collective library under comparison.
class Library {
 public:
  virtual ~Library() = default;

  /// The library's name and release.
  virtual std::string version() const = 0;
  /// Allocates a buffer. By default it is ordinary memory, aligned to a cache line.
  virtual Memory allocate(std::size_t bytes) {
    static constexpr std::align_val_t kCacheLine{64};
    return {operator new(bytes, kCacheLine),
            [](void* memory) { operator delete(memory, kCacheLine); }};
  }
  /// `with` must outlive the result.
  virtual BoundCall bind(Kind kind, const Arguments& with) = 0;
  virtual void barrier() = 0;
};

/// A library of which only the in-place sum is timed.
class AllreduceLibrary : public Library {
 public:
  BoundCall bind(Kind kind, const Arguments& with) override {
    if (kind != Kind::kAllreduce) throw std::invalid_argument(version() + " has only allreduce");
    return [this, &with] { allreduce(with.out); };
  }

 private:
  virtual void allreduce(std::span<float> values) = 0;
};

/// Joins the other ranks. Each timer program links its own definition of this function.
std::unique_ptr<Library> join(const Assignment& assignment);

}  // namespace huddle::bench
