#include "cli/patterns/pattern.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace huddle::cli {

static_assert(std::endian::native == std::endian::little);

Pattern::Pattern(std::span<const std::uint64_t> elements, std::size_t element_bytes)
    : element_bytes_(element_bytes), bytes_(2 * kPeriod * element_bytes) {
  for (std::size_t index = 0; index < 2 * kPeriod; ++index) {
    std::memcpy(&bytes_[index * element_bytes], &elements[index % kPeriod], element_bytes);
  }
}

void Pattern::write(std::span<std::byte> buffer, std::uint64_t iteration) const {
  const auto source = period(iteration);
  for (std::size_t at = 0; at < buffer.size(); at += source.size()) {
    std::memcpy(&buffer[at], source.data(), std::min(source.size(), buffer.size() - at));
  }
}

std::uint64_t Pattern::count_wrong(std::span<const std::byte> buffer,
                                   std::uint64_t iteration) const {
  const auto expected = period(iteration);
  std::uint64_t wrong = 0;
  for (std::size_t at = 0; at < buffer.size(); at += expected.size()) {
    const auto found = buffer.subspan(at, std::min(expected.size(), buffer.size() - at));
    if (std::memcmp(found.data(), expected.data(), found.size()) == 0) continue;
    for (std::size_t element = 0; element < found.size(); element += element_bytes_) {
      if (std::memcmp(&found[element], &expected[element], element_bytes_) != 0) ++wrong;
    }
  }
  return wrong;
}

std::span<const std::byte> Pattern::period(std::uint64_t iteration) const {
  constexpr std::uint64_t kStride = 1567;
  const std::size_t start = iteration * kStride % kPeriod;
  return std::span(bytes_).subspan(start * element_bytes_, kPeriod * element_bytes_);
}

}  // namespace huddle::cli
