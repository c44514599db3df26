// Reading TOML values, with errors that say where the mistake is and what would be right.
#pragma once

#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <vector>

#include "base/byte_size.h"
#include "base/error.h"
#include "base/text.h"
#include "daemon/config/hints.h"
#include "daemon/sharing/account.h"

namespace huddle::daemon::config {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat(parts...));
}

/// An error whose message already names the file and line.
struct Located : StatusError {
  using StatusError::StatusError;
};

void at(const toml::source_region& place, std::string_view subject, const auto& read) {
  try {
    read();
  } catch (const Located&) {
    throw;
  } catch (const StatusError& error) {
    throw Located(error.status,
                  concat(*place.path, ":", place.begin.line, ": ", subject, ": ", error.message));
  }
}

inline std::string text_of(const toml::node& node, std::string_view examples = "") {
  if (!node.is_string()) {
    refuse("this must be text in quotes", examples.empty() ? "" : ", such as ", examples);
  }
  return node.as_string()->get();
}

/// Replaces no-break spaces, which text that was pasted from a document may contain.
inline std::string with_plain_spaces(std::string text) {
  for (const std::string_view space : {"\u00a0", "\u202f"}) {
    for (std::size_t at = 0; (at = text.find(space, at)) != std::string::npos;) {
      text.replace(at, space.size(), " ");
    }
  }
  return text;
}

inline std::int64_t number_of(const toml::node& node, std::int64_t least, std::int64_t most) {
  const auto* number = node.as_integer();
  if (number == nullptr || number->get() < least || number->get() > most) {
    refuse("this must be a whole number from ", least, " to ", most, ", without quotes");
  }
  return number->get();
}

/// Reads a size, given as a whole number or as text with a unit.
inline std::uint64_t bytes_of(const toml::node& node) {
  if (!node.is_string()) return static_cast<std::uint64_t>(number_of(node, 0, INT64_MAX));
  const std::string given = with_plain_spaces(text_of(node));
  if (const auto bytes = parse_byte_size(given)) return *bytes;
  refuse(quote(given), " is not a size such as \"64K\" or \"512 MiB\"");
}

/// Parses a time such as "10", "2.5", "10 s" or "500ms".
inline double seconds_in(std::string_view text) {
  double number = 0;
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  std::string unit(end, text.end());
  std::erase(unit, ' ');
  for (const auto& [name, seconds] :
       {std::pair{"", 1.0}, {"s", 1.0}, {"ms", 0.001}, {"m", 60.0}, {"min", 60.0}}) {
    if (error == std::errc() && unit == name) return number * seconds;
  }
  refuse(quote(text), " is not a time such as 10, \"10 s\" or \"1500 ms\"");
}

/// Reads a table key by key, and then rejects any key that was not asked for.
class Keys {
 public:
  explicit Keys(const toml::table& table) : table_(table) {}

  bool read(std::string_view key, const auto& take) {
    known_.push_back(key);
    const toml::node* node = table_.get(key);
    if (node != nullptr) at(node->source(), key, [&] { take(*node); });
    return node != nullptr;
  }

  void refuse_others() const {
    for (const auto& [key, node] : table_) {
      if (std::find(known_.begin(), known_.end(), key.str()) != known_.end()) continue;
      std::string list;
      for (const std::string_view each : known_) list += concat(list.empty() ? "" : ", ", each);
      at(key.source(), quote(key.str()), [&, name = key.str()] {
        refuse("there is no such key here; the keys are ", list, hint_for(name));
      });
    }
  }

 private:
  std::string hint_for(std::string_view key) const {
    // In TOML a key belongs to the last heading above it, which surprises users who append one.
    for (const std::string_view outer : {"format", "socket", "listen", "metrics", "log_level",
                                         "cluster_key", "peer_timeout", "stop_timeout"}) {
      if (key == outer) return "; move it above the first [heading]";
    }
    if (key == "weight" || std::ranges::count(kResourceNames, key) != 0) {
      return "; put it under [quotas]";
    }
    return did_you_mean(key, known_);
  }

  const toml::table& table_;
  std::vector<std::string_view> known_;
};

}  // namespace huddle::daemon::config
