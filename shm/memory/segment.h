// Shared memory: anonymous, so that nothing outlasts a crash, and sealed, so that no process can
// shrink it under another.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "base/descriptor.h"

namespace boost::interprocess {
class mapped_region;
}

namespace huddle::shm {

/// Creates a sealed memfd of zeros. Pages take memory when they are first touched.
Descriptor create_segment(const char* name, std::size_t bytes);
/// The same for a message that may not fit in a socket's buffer. Its reader gets it from
/// `Mapping::text`.
Descriptor create_segment_with(const char* name, std::string_view bytes);

/// The identity of a segment, which is the same through every descriptor that leads to it.
struct SegmentFile {
  /// Throws unless `segment` is a memfd that cannot shrink.
  static SegmentFile of(const Descriptor& segment);

  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  std::size_t bytes = 0;

  // NOLINTNEXTLINE(modernize-use-nullptr): clang-tidy 14 mistakes the comparison with 0.
  auto operator<=>(const SegmentFile&) const = default;
};

/// The whole of a segment, mapped for reading and writing. It does not need the descriptor to stay
/// open.
class Mapping {
 public:
  /// Throws unless `segment` is a memfd that cannot shrink.
  explicit Mapping(const Descriptor& segment);
  Mapping(Mapping&&) noexcept;
  ~Mapping();

  std::byte* data() const { return data_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }
  std::size_t size() const { return size_; }

 private:
  std::unique_ptr<boost::interprocess::mapped_region> region_;
  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace huddle::shm
