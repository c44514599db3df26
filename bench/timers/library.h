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
  /// Where the ranks may meet.
  std::string directory;
  /// Its own address, for a library that needs telling.
  std::string address;
  /// Which of its library's settings to use.
  std::string setting;
};

/// One rank of a collective library under comparison.
class Library {
 public:
  virtual ~Library() = default;

  /// Its name and release.
  virtual std::string version() const = 0;
  /// The next calls' buffer. By default it is ordinary memory, aligned to a cache line.
  virtual std::span<float> allocate(std::size_t count);
  /// The call that is timed: a sum, in place.
  virtual void allreduce(std::span<float> values) = 0;
  virtual void barrier() = 0;

 private:
  std::vector<float> memory_;
};

/// Each program links one definition.
std::unique_ptr<Library> join(const Assignment& assignment);

}  // namespace huddle::bench
