#include "shm/memory/segment.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <boost/interprocess/mapped_region.hpp>

#include "base/text.h"

namespace huddle::shm {
namespace {

namespace interprocess = boost::interprocess;

/// What mapped_region asks of the thing that it maps.
struct Mappable {
  int fd;
  interprocess::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

}  // namespace

Descriptor create_segment(const char* name, std::size_t bytes) {
  // Growing a file past this limit raises SIGXFSZ, which would end the process.
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
    throw StatusError(HUDDLE_ERROR_QUOTA,
                      concat("shared memory of ", bytes, " bytes is beyond the ", limit.rlim_cur,
                             " that `ulimit -f` allows"));
  }
  Descriptor segment =
      open_descriptor([&] { return memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING); });
  if (!segment) throw system_error("cannot create shared memory");
  if (ftruncate(segment.get(), static_cast<off_t>(bytes)) != 0 ||
      fcntl(segment.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
    throw system_error("cannot size shared memory");
  }
  return segment;
}

SegmentFile SegmentFile::of(const Descriptor& segment) {
  // Touching a page that the file has lost raises SIGBUS, and so does running out of hugetlb pages.
  const int seals = fcntl(segment.get(), F_GET_SEALS);
  struct statfs filesystem {};
  struct stat file {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstatfs(segment.get(), &filesystem) != 0 ||
      filesystem.f_type != TMPFS_MAGIC || fstat(segment.get(), &file) != 0 || file.st_size <= 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "a segment must be a memfd sealed against shrinking");
  }
  return {file.st_dev, file.st_ino, static_cast<std::size_t>(file.st_size)};
}

Mapping::Mapping(const Descriptor& segment) : size_(SegmentFile::of(segment).bytes) {
  try {
    region_ = std::make_unique<interprocess::mapped_region>(Mappable{segment.get()},
                                                            interprocess::read_write, 0, size_);
  } catch (const interprocess::interprocess_exception& error) {
    throw system_error(concat("cannot map ", size_, " bytes"), error.get_native_error());
  }
  data_ = static_cast<std::byte*>(region_->get_address());
}

Mapping::Mapping(Mapping&&) noexcept = default;
Mapping::~Mapping() = default;

Descriptor create_segment_with(const char* name, std::string_view bytes) {
  Descriptor segment = create_segment(name, bytes.size());
  bytes.copy(reinterpret_cast<char*>(Mapping(segment).data()), bytes.size());
  return segment;
}

}  // namespace huddle::shm
