// Builds messages without a formatting library, which libhuddle may not depend on.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

namespace huddle {

/// One argument of `concat`: a string, or a number in decimal. The formatting is out of line, so
/// that the hundreds of messages in the project do not each compile their own.
class TextPart {
 public:
  template <class Part>
  explicit TextPart(const Part& part) {
    if constexpr (std::is_same_v<Part, float> || std::is_same_v<Part, double>) {
      format(part);
    } else if constexpr (std::is_enum_v<Part> || std::is_signed_v<Part>) {
      format(static_cast<std::int64_t>(part));
    } else if constexpr (std::is_unsigned_v<Part>) {
      format(std::uint64_t{part});
    } else {
      string_ = part;
    }
  }

  std::string_view text() const {
    return size_ == 0 ? string_ : std::string_view(digits_.data(), size_);
  }

 private:
  void format(std::int64_t number);
  void format(std::uint64_t number);
  void format(float number);
  void format(double number);

  std::string_view string_;
  std::size_t size_ = 0;
  std::array<char, 32> digits_;
};

std::string join_parts(std::initializer_list<TextPart> parts);

/// Joins strings and numbers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return join_parts({TextPart(parts)...});
}

/// Makes any bytes into valid UTF-8 that a terminal, a log or a label shows as one line of text.
/// '?' takes the place of each stray byte, control character, line separator and change of writing
/// direction.
std::string plain(std::string_view text);

/// The name as plain text, in double quotes.
std::string quote(std::string_view name);

/// Lists ranks as "A", "A and B", or "A, B, C and 5 more ranks", where `describe(i)` gives each of
/// `count` ranks.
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
