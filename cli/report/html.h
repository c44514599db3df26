#pragma once

#include <array>
#include <string>
#include <string_view>

#include "base/text.h"

namespace huddle::cli {

/// Makes any bytes into text for an element. Every string of a record must pass through this, and
/// none may go into an attribute.
inline std::string escaped(std::string_view text) {
  std::string html;
  for (const char c : plain(text)) {
    switch (c) {
      case '&':
        html += "&amp;";
        break;
      case '<':
        html += "&lt;";
        break;
      case '>':
        html += "&gt;";
        break;
      default:
        html += c;
    }
  }
  return html;
}

/// The colour of a group or a phase. These are Okabe and Ito's, which people with the common kinds
/// of colour blindness can tell apart.
inline std::string_view colour_of(std::size_t number) {
  constexpr std::array<std::string_view, 7> kColours{"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                                     "#56b4e9", "#f0e442", "#6b7280"};
  return kColours[number % kColours.size()];
}

inline std::string legend_entry(std::string_view colour, std::string_view text) {
  return concat("<span class=key><i style='background:", colour, "'></i>", escaped(text),
                "</span>");
}

}  // namespace huddle::cli
