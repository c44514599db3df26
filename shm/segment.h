// Shared memory: anonymous, so that nothing outlasts a crash, and sealed, so that no process can
// shrink it under another.
#pragma once

#include <cstddef>
#include <memory>

#include "shm/descriptor.h"

namespace boost::interprocess {
class mapped_region;
}

namespace huddle::shm {

/// A sealed memfd of zeros. Pages take memory when they are first touched.
Descriptor create_segment(const char* name, std::size_t bytes);

/// The whole of a segment, mapped for reading and writing. It does not need the descriptor to stay
/// open.
class Mapping {
 public:
  /// Throws unless `segment` is a memfd that cannot shrink.
  explicit Mapping(const Descriptor& segment);
  Mapping(Mapping&&) noexcept;
  ~Mapping();

  std::byte* data() const { return data_; }
  std::size_t size() const { return size_; }

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace huddle::shm
