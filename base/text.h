// Builds messages without a formatting library, which libhuddle may not depend on.
#pragma once

#include <array>
#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>

#include "base/plain_text.h"

namespace huddle {

template <class Part>
void append(std::string& text, const Part& part) {
  if constexpr (std::is_enum_v<Part>) {
    append(text, +static_cast<std::underlying_type_t<Part>>(part));
  } else if constexpr (std::is_arithmetic_v<Part>) {
    std::array<char, 32> digits{};
    text.append(digits.data(), std::to_chars(digits.begin(), digits.end(), part).ptr);
  } else {
    text.append(std::string_view(part));
  }
}

/// Joins strings and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// As plain text, in double quotes.
inline std::string quote(std::string_view name) { return concat("\"", plain(name), "\""); }

/// "A", "A and B", or "A, B, C and 5 more ranks", where `describe(i)` gives each of `count` ranks.
template <class Describe>
std::string list_ranks(std::size_t count, const Describe& describe) {
  const std::size_t shown = count > 4 ? 3 : count;
  std::string text;
  for (std::size_t i = 0; i < shown; ++i) {
    text += concat(i == 0 ? "" : i + 1 == count ? " and " : ", ", describe(i));
  }
  return shown == count ? text : concat(text, " and ", count - shown, " more ranks");
}

/// A 64-bit FNV-1a hash, for short names that are the same in every process and release.
inline std::uint64_t fingerprint(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char c : bytes) hash = (hash ^ static_cast<unsigned char>(c)) * 0x100000001b3;
  return hash;
}

}  // namespace huddle
