#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace huddle::bench {

/// One rank of a collective library under comparison.
class Library {
 public:
  virtual ~Library() = default;

  /// Its name and release.
  virtual std::string version() const = 0;
  virtual int rank() const = 0;
  virtual int size() const = 0;

  /// Memory of the kind that the library is fastest on. It lasts until the next allocation.
  virtual std::span<float> allocate(std::size_t count) = 0;
  /// The call that is timed: a sum, in place.
  virtual void allreduce(std::span<float> values) = 0;

  // For measure().
  virtual void barrier() = 0;
  virtual void max(std::vector<double>& values) = 0;
  virtual void sum(std::vector<double>& values) = 0;
};

/// Each program links one definition.
std::unique_ptr<Library> join();

}  // namespace huddle::bench
