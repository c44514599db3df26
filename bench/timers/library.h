#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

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

/// One rank of a collective library under comparison.
class Library {
 public:
  virtual ~Library() = default;

  /// The library's name and release.
  virtual std::string version() const = 0;
  /// Allocates the buffer for the following calls. By default it is ordinary memory, aligned to a
  /// cache line.
  virtual std::span<float> allocate(std::size_t count);
  /// The call that is timed: an in-place sum.
  virtual void allreduce(std::span<float> values) = 0;
  virtual void barrier() = 0;

 private:
  std::vector<float> memory_;
};

/// Joins the other ranks. Each timer program links its own definition of this function.
std::unique_ptr<Library> join(const Assignment& assignment);

}  // namespace huddle::bench
