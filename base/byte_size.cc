#include "base/byte_size.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <string>

namespace huddle {

std::optional<std::uint64_t> parse_byte_size(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  std::uint64_t number = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc()) return std::nullopt;
  double fraction = 0;
  if (end != text.end() && *end == '.') {
    end = std::from_chars(end, text.end(), fraction, std::chars_format::fixed).ptr;
  }
  std::string unit;
  for (const char c : std::string_view(end, text.end())) {
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  if (unit.empty() || unit == "B") return fraction == 0 ? std::optional(number) : std::nullopt;
  int shift = 0;
  for (const std::string prefix : {"K", "M", "G", "T"}) {
    shift += 10;
    const bool matches = unit == prefix || unit == prefix + "B" || unit == prefix + "IB";
    if (matches && number <= UINT64_MAX >> shift) {
      return (number << shift) + static_cast<std::uint64_t>(std::ldexp(fraction, shift));
    }
  }
  return std::nullopt;
}

}  // namespace huddle
