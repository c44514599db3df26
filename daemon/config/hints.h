// Suggests the likely fix for a mistake in the configuration.
#pragma once

#include <algorithm>
#include <cctype>
#include <numeric>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"

namespace huddle::daemon::config {

/// How many letters must be added, dropped or changed to turn `from` into `to`, ignoring case.
inline std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const unsigned char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < to.size(); ++i) {
      const std::size_t changed = diagonal + (std::tolower(letter) == to[i] ? 0 : 1);
      diagonal = row[i + 1];
      row[i + 1] = std::min({changed, row[i] + 1, diagonal + 1});
    }
  }
  return row.back();
}

/// "; did you mean listen?", or nothing if no choice is near.
inline std::string did_you_mean(std::string_view given, std::span<const std::string_view> choices) {
  const auto distance = [&](std::string_view it) { return edit_distance(given.substr(0, 64), it); };
  const auto nearest = std::ranges::min_element(choices, {}, distance);
  if (nearest == choices.end() || distance(*nearest) > std::max<std::size_t>(2, given.size() / 3)) {
    return "";
  }
  return concat("; did you mean ", *nearest, "?");
}

/// Suggests a corrected form of a line that is not valid TOML. Empty if it cannot guess one.
inline std::string suggest_repair(std::string_view line) {
  const auto trim = [](std::string_view it) {
    it.remove_prefix(std::min(it.find_first_not_of(" \t\r\"'"), it.size()));
    return it.substr(0, it.find_last_not_of(" \t\r\"',;") + 1);
  };
  if (line.starts_with("\xef\xbb\xbf")) line.remove_prefix(3);
  line = line.substr(0, line.find('#'));
  const std::size_t gap = line.find_first_of("=:");
  if (gap == std::string_view::npos) return "";
  const std::string_view key = trim(line.substr(0, gap));
  std::string value(trim(line.substr(gap + 1)));
  for (const std::string_view curly : {"\u201c", "\u201d"}) {
    if (const auto place = value.find(curly); place != std::string::npos) {
      value.erase(place, curly.size());
    }
  }
  if (key.empty() || value.empty() || value.starts_with('[') || value.starts_with('{')) return "";
  const bool is_number = value.find_first_not_of("0123456789") == std::string::npos;
  return concat(plain(key), " = ", is_number ? value : quote(value));
}

}  // namespace huddle::daemon::config
