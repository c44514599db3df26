#include "base/text.h"

#include <charconv>

namespace huddle {
namespace {

std::size_t write_number(std::array<char, 32>& digits, auto number) {
  return static_cast<std::size_t>(std::to_chars(digits.begin(), digits.end(), number).ptr -
                                  digits.begin());
}

}  // namespace

void TextPart::format(std::int64_t number) { size_ = write_number(digits_, number); }
void TextPart::format(std::uint64_t number) { size_ = write_number(digits_, number); }
void TextPart::format(float number) { size_ = write_number(digits_, number); }
void TextPart::format(double number) { size_ = write_number(digits_, number); }

std::string join_parts(std::initializer_list<TextPart> parts) {
  std::string text;
  for (const TextPart& part : parts) text += part.text();
  return text;
}

std::string plain(std::string_view text) {
  const auto is_harmful = [](char32_t it) {
    return it < 0x20 || (it >= 0x7f && it < 0xa0) || (it >= 0x2028 && it <= 0x202e) ||
           (it >= 0x2066 && it <= 0x2069);
  };
  std::string shown;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text.front());
    const std::size_t size = lead < 0xc0 ? 1 : lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    char32_t point = size == 1 ? lead : lead & (0x7fU >> size);
    bool is_valid = size <= text.size() && (lead < 0x80 || (lead >= 0xc2 && lead <= 0xf4));
    for (std::size_t i = 1; is_valid && i < size; ++i) {
      const auto next = static_cast<unsigned char>(text[i]);
      is_valid = (next & 0xc0) == 0x80;
      point = point << 6 | (next & 0x3fU);
    }
    const bool is_too_long = (size == 3 && point < 0x800) || (size == 4 && point < 0x10000);
    is_valid &= !is_too_long && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
    shown += is_valid && !is_harmful(point) ? text.substr(0, size) : "?";
    text.remove_prefix(is_valid ? size : 1);
  }
  return shown;
}

std::string quote(std::string_view name) { return concat("\"", plain(name), "\""); }

}  // namespace huddle
