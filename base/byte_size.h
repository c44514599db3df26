#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace huddle {

/// Reads a number of bytes, such as "65536", "64K", "64 KiB", "64kb" or "1.5G". The units are K, M,
/// G and T, in either case, and are always powers of 1,024. Returns nothing for any other text, and
/// for a size that does not fit in 64 bits.
std::optional<std::uint64_t> parse_byte_size(std::string_view text);

}  // namespace huddle
