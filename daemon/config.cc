#include "daemon/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "shm/channel.h"

namespace huddle::daemon {
namespace {

using shm::concat;
using shm::quote;

constexpr std::int64_t kFormat = 1;
constexpr std::array<std::string_view, 4> kLevels{"debug", "info", "warn", "error"};

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw shm::Error(HUDDLE_ERROR_ARGUMENT, concat(parts...));
}

/// An error that already says where it is.
struct Located : shm::Error {
  using shm::Error::Error;
};

void at(const toml::source_region& place, std::string_view subject, const auto& read) {
  try {
    read();
  } catch (const Located&) {
    throw;
  } catch (const shm::Error& error) {
    throw Located(error.status,
                  concat(*place.path, ":", place.begin.line, ": ", subject, ": ", error.message));
  }
}

std::string text_of(const toml::node& node) {
  if (!node.is_string()) refuse("this must be text in quotes");
  return node.as_string()->get();
}

std::int64_t number_of(const toml::node& node, std::int64_t least, std::int64_t most) {
  const auto* number = node.as_integer();
  if (number == nullptr || number->get() < least || number->get() > most) {
    refuse("this must be a whole number from ", least, " to ", most, ", without quotes");
  }
  return number->get();
}

/// 65536, "64K", "64 KiB" and "64 kB" are all the same.
std::uint64_t bytes_of(const toml::node& node) {
  if (!node.is_string()) return static_cast<std::uint64_t>(number_of(node, 0, INT64_MAX));
  const std::string given = text_of(node);
  const std::string_view text =
      std::string_view(given).substr(std::min(given.find_first_not_of(' '), given.size()));
  std::uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  std::string unit;
  for (const char c : std::string_view(end, text.end())) {
    if (c != ' ') unit += static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  }
  int shift = 0;
  for (const std::string prefix : {"", "K", "M", "G", "T"}) {
    const bool fits =
        unit == prefix || unit == prefix + "B" || (shift != 0 && unit == prefix + "IB");
    if (fits && error == std::errc() && number <= UINT64_MAX >> shift) return number << shift;
    shift += 10;
  }
  refuse(quote(given), " is not a size such as \"64K\" or \"512 MiB\"");
}

shm::Collective collective_named(const std::string& text) {
  std::string known;
  for (int i = 0; is_valid(shm::Collective{i}); ++i) {
    if (name(shm::Collective{i}) == text) return shm::Collective{i};
    known += concat(i == 0 ? "" : ", ", name(shm::Collective{i}));
  }
  refuse(quote(text), " is not one of ", known);
}

huddle_algorithm algorithm_named(const std::string& text, shm::Collective collective) {
  for (const huddle_algorithm algorithm : traits(collective).algorithms) {
    if (shm::name(algorithm) == text) return algorithm;
  }
  if (text != "auto")
    refuse(name(collective), " takes ", algorithms_of(collective), ", not ", quote(text));
  return HUDDLE_ALGORITHM_AUTO;
}

/// Hands out a table's values, and then refuses any that nobody asked for.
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
      at(key.source(), quote(key.str()),
         [&] { refuse("there is no such key here; the keys are ", list); });
    }
  }

 private:
  const toml::table& table_;
  std::vector<std::string_view> known_;
};

shm::Rule read_rule(const toml::table& table) {
  shm::Rule rule;
  Keys keys(table);
  const bool has_collective = keys.read("collective", [&](const toml::node& node) {
    rule.collective = collective_named(text_of(node));
  });
  const bool has_algorithm = keys.read("algorithm", [&](const toml::node& node) {
    if (has_collective) rule.method.algorithm = algorithm_named(text_of(node), rule.collective);
  });
  const bool is_bcube = rule.method.algorithm == HUDDLE_ALGORITHM_BCUBE;
  if (is_bcube) rule.method.base = shm::kDefaultBase;
  keys.read("base", [&](const toml::node& node) {
    if (!is_bcube && has_collective && has_algorithm) refuse("only bcube has a base");
    rule.method.base = static_cast<std::int32_t>(number_of(node, 2, shm::kMaxBase));
  });
  keys.read("max_bytes", [&](const toml::node& node) { rule.max_bytes = bytes_of(node); });
  keys.read("max_nodes", [&](const toml::node& node) {
    rule.max_nodes = static_cast<std::uint32_t>(number_of(node, 1, UINT32_MAX));
  });
  keys.refuse_others();
  if (!has_collective || !has_algorithm) refuse("a rule needs both a collective and an algorithm");
  return rule;
}

toml::table parse(const std::string& path) {
  constexpr std::size_t kLargest = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text(kLargest + 1, '\0');
  if (!file || file.read(text.data(), kLargest + 1).bad()) {
    const int code = errno;
    throw shm::system_error("cannot read " + path, code);
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.size() > kLargest) refuse(path, ": a configuration may have at most 1 MiB");
  if (text.find('\0') != std::string::npos)
    refuse(path, ": this is not UTF-8 text; save it as that");
  try {
    return toml::parse(text, path);
  } catch (const toml::parse_error& error) {
    refuse(path, ":", error.source().begin.line, ": ", error.description());
  }
}

}  // namespace

void read_config(const std::string& path, Settings& settings) {
  const toml::table table = parse(path);
  Keys keys(table);
  keys.read("format", [](const toml::node& node) {
    if (number_of(node, 1, INT32_MAX) != kFormat)
      refuse("this huddled reads only format ", kFormat);
  });
  keys.read("socket",
            [&](const toml::node& node) { shm::unix_address(settings.socket = text_of(node)); });
  keys.read("listen", [&](const toml::node& node) { set_listen(settings, text_of(node)); });
  keys.read("metrics", [&](const toml::node& node) { set_metrics(settings, text_of(node)); });
  keys.read("log_level", [&](const toml::node& node) { set_log_level(settings, text_of(node)); });
  keys.read("rules", [&](const toml::node& node) {
    const toml::array* rules = node.as_array();
    if (rules == nullptr || !(rules->empty() || rules->is_array_of_tables())) {
      refuse("start each rule with [[rules]]");
    }
    for (const toml::node& rule : *rules) {
      at(rule.source(), "rules", [&] { settings.rules.push_back(read_rule(*rule.as_table())); });
    }
  });
  keys.refuse_others();
}

std::string describe(const Settings& settings) {
  toml::array rules;
  for (const shm::Rule& rule : settings.rules) {
    toml::table table{{"collective", name(rule.collective)},
                      {"algorithm", shm::name(rule.method.algorithm)}};
    if (rule.method.base != 0) table.insert("base", rule.method.base);
    if (rule.max_bytes <= INT64_MAX)
      table.insert("max_bytes", static_cast<std::int64_t>(rule.max_bytes));
    if (rule.max_nodes != UINT32_MAX) table.insert("max_nodes", std::int64_t{rule.max_nodes});
    rules.push_back(std::move(table));
  }
  std::ostringstream text;
  text << toml::table{{"format", kFormat},
                      {"socket", settings.socket},
                      {"listen", settings.listen->endpoint.text()},
                      {"metrics", settings.metrics ? settings.metrics->endpoint.text() : "off"},
                      {"log_level", kLevels.at(static_cast<std::size_t>(settings.log_level))},
                      {"rules", std::move(rules)}}
       << '\n';
  return text.str();
}

void set_listen(Settings& settings, const std::string& text) {
  settings.listen = Settings::Port{Endpoint::parse(text)};
}

void set_metrics(Settings& settings, const std::string& text) {
  settings.metrics.reset();
  if (text != "off") settings.metrics = Settings::Port{Endpoint::parse(text)};
}

void set_log_level(Settings& settings, const std::string& text) {
  const auto* level = std::find(kLevels.begin(), kLevels.end(), text);
  if (level == kLevels.end()) refuse(quote(text), " is not debug, info, warn or error");
  settings.log_level = static_cast<log::Level>(level - kLevels.begin());
}

}  // namespace huddle::daemon
