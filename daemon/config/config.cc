#include "daemon/config/config.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/unix_channel.h"
#include "daemon/config/values.h"

namespace huddle::daemon {
namespace {

using namespace config;

constexpr std::int64_t kFormat = 1;
constexpr unsigned kMaxIoThreads = 64;
constexpr std::array<std::string_view, 4> kLevels{"debug", "info", "warn", "error"};

std::string in_lower_case(std::string text) {
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

std::chrono::milliseconds time_in(const std::string& text, int least, int most) {
  const double seconds = seconds_in(with_plain_spaces(text));
  if (!(seconds >= least && seconds <= most)) {
    refuse(quote(text), " is not from ", least, " to ", most, " seconds");
  }
  return std::chrono::milliseconds(std::llround(seconds * 1000));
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

shm::Rule read_rule(const toml::table& table) {
  shm::Rule rule;
  Keys keys(table);
  const bool has_collective = keys.read("collective", [&](const toml::node& node) {
    rule.collective = collective_named(text_of(node));
  });
  const bool has_algorithm = keys.read("algorithm", [&](const toml::node& node) {
    if (has_collective) rule.choice.algorithm = algorithm_named(text_of(node), rule.collective);
  });
  const bool is_bcube = rule.choice.algorithm == HUDDLE_ALGORITHM_BCUBE;
  if (is_bcube) rule.choice.base = shm::kDefaultBase;
  keys.read("base", [&](const toml::node& node) {
    if (!is_bcube && has_collective && has_algorithm) refuse("only bcube has a base");
    rule.choice.base = static_cast<std::int32_t>(number_of(node, 2, shm::kMaxBase));
  });
  keys.read("max_bytes", [&](const toml::node& node) { rule.max_bytes = bytes_of(node); });
  keys.read("max_nodes", [&](const toml::node& node) {
    rule.max_nodes = static_cast<std::uint32_t>(number_of(node, 1, UINT32_MAX));
  });
  keys.refuse_others();
  if (!has_collective || !has_algorithm) refuse("a rule needs both a collective and an algorithm");
  return rule;
}

const toml::table& table_of(const toml::node& node, std::string_view heading) {
  if (!node.is_table()) refuse("this must be a table, which starts with ", heading);
  return *node.as_table();
}

Settings::QuotaTable read_quota_table(const toml::table& table) {
  Settings::QuotaTable quota_table;
  Keys keys(table);
  for (std::size_t i = 0; i < kResourceNames.size(); ++i) {
    keys.read(kResourceNames[i], [&](const toml::node& node) {
      quota_table.quotas[i] = Resource{i} == Resource::kMemory
                                  ? std::min(bytes_of(node), Quota::kUnlimited)
                                  : static_cast<std::uint64_t>(number_of(node, 0, INT64_MAX));
      if (const auto given = *quota_table.quotas[i];
          Resource{i} == Resource::kMemory && given != 0 && given < 65'536) {
        refuse(given, " bytes are too few for any group; give a unit, as in \"", given, " MiB\"");
      }
    });
  }
  keys.read("weight", [&](const toml::node& node) {
    quota_table.weight = static_cast<std::uint32_t>(number_of(node, 1, shm::kMaxWeight));
  });
  keys.refuse_others();
  return quota_table;
}

std::optional<uid_t> user_named(const std::string& text) {
  uid_t uid = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), uid);
  if (error == std::errc() && end == text.data() + text.size()) return uid;
  const passwd* user = getpwnam(text.c_str());
  return user != nullptr ? std::optional(user->pw_uid) : std::nullopt;
}

void read_users(const toml::table& users, Settings& settings) {
  for (const auto& entry : users) {
    const std::string name(entry.first.str());
    at(entry.first.source(), "users." + quote(name), [&] {
      const toml::table& table = table_of(entry.second, "[users.NAME]");
      if (!table.empty() && table.cbegin()->second.is_table()) {
        refuse("a name with a dot needs quotes: [users.",
               quote(concat(name, ".", table.cbegin()->first.str())), "]");
      }
      const Settings::User user{name, read_quota_table(table)};
      const std::optional<uid_t> uid = user_named(name);
      if (!uid) {
        const toml::source_region& place = entry.first.source();
        settings.unknown_users.push_back(
            concat(*place.path, ":", place.begin.line, ": users.", quote(name),
                   ": this machine has no such user; give a user's name or number"));
        return;
      }
      const auto [known, is_new] = settings.users.emplace(*uid, user);
      if (!is_new) refuse("this is the same user as ", quote(known->second.name));
    });
  }
}

toml::table describe(const Settings::QuotaTable& quota_table) {
  toml::table table;
  for (std::size_t i = 0; i < kResourceNames.size(); ++i) {
    if (quota_table.quotas[i])
      table.insert(kResourceNames[i], static_cast<std::int64_t>(*quota_table.quotas[i]));
  }
  if (quota_table.weight) table.insert("weight", std::int64_t{*quota_table.weight});
  return table;
}

toml::table parse(const std::string& path) {
  constexpr std::size_t kMaxBytes = 1 << 20;
  std::ifstream file(path, std::ios::binary);
  std::string text(kMaxBytes + 1, '\0');
  if (!file || file.read(text.data(), kMaxBytes + 1).bad()) {
    const int code = errno;
    throw system_error("cannot read " + path, code);
  }
  text.resize(static_cast<std::size_t>(file.gcount()));
  if (text.size() > kMaxBytes) refuse(path, ": a configuration may have at most 1 MiB");
  if (text.find('\0') != std::string::npos)
    refuse(path, ": this is not UTF-8 text; save it as that");
  try {
    return toml::parse(text, path);
  } catch (const toml::parse_error& error) {
    std::istringstream lines(text);
    std::string line;
    for (std::size_t i = 0; i < error.source().begin.line; ++i) std::getline(lines, line);
    const std::string repair = suggest_repair(line);
    const bool is_repeated = error.description().find("redefine") != std::string_view::npos;
    refuse(path, ":", error.source().begin.line, ": ", error.description(),
           is_repeated      ? "; give it only once"
           : repair.empty() ? ""
                            : "; try: " + repair);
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
  keys.read("socket", [&](const toml::node& node) {
    const UnixAddress checked(settings.socket = text_of(node));
  });
  keys.read("listen", [&](const toml::node& node) {
    set_listen(settings, text_of(node, "\"127.0.0.1:29600\" or \":29600\""));
  });
  keys.read("metrics", [&](const toml::node& node) {
    set_metrics(settings, text_of(node, "\"127.0.0.1:29602\" or \"off\""));
    if (!settings.metrics || settings.metrics->endpoint.port == 0) return;
    const Endpoint& own = settings.metrics->endpoint;
    const Endpoint& peers = settings.listen->endpoint;
    const bool shares_address =
        own.address == peers.address || own.is_wildcard() || peers.is_wildcard();
    if (!settings.listen->is_default && shares_address &&
        (own.port == peers.port || own.port == peers.port + 1)) {
      refuse("listen takes both port ", peers.port, " and the next; choose another");
    }
  });
  keys.read("log_level", [&](const toml::node& node) { set_log_level(settings, text_of(node)); });
  keys.read("cluster_key", [&](const toml::node& node) {
    set_cluster_key(settings, text_of(node));
    settings.cluster_key = std::filesystem::absolute(path).parent_path() / settings.cluster_key;
    if (access(settings.cluster_key.c_str(), R_OK) != 0) {
      const int code = errno;
      throw system_error("cannot read " + settings.cluster_key, code);
    }
  });
  const auto time_of = [](const toml::node& node) {
    return node.is_number() ? concat(node.value_or(0.0)) : text_of(node);
  };
  keys.read("peer_timeout", [&](const auto& node) { set_peer_timeout(settings, time_of(node)); });
  keys.read("stop_timeout", [&](const auto& node) { set_stop_timeout(settings, time_of(node)); });
  keys.read("transport", [&](const toml::node& node) { set_transport(settings, text_of(node)); });
  keys.read("io_threads", [&](const toml::node& node) {
    set_io_threads(settings,
                   node.is_string() ? text_of(node) : concat(number_of(node, 0, kMaxIoThreads)));
  });
  keys.read("quotas", [&](const toml::node& node) {
    settings.everyone = read_quota_table(table_of(node, "[quotas]"));
  });
  keys.read("users",
            [&](const toml::node& node) { read_users(table_of(node, "[users.NAME]"), settings); });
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
                      {"algorithm", shm::name(rule.choice.algorithm)}};
    if (rule.choice.base != 0) table.insert("base", rule.choice.base);
    if (rule.max_bytes <= INT64_MAX)
      table.insert("max_bytes", static_cast<std::int64_t>(rule.max_bytes));
    if (rule.max_nodes != UINT32_MAX) table.insert("max_nodes", std::int64_t{rule.max_nodes});
    rules.push_back(std::move(table));
  }
  toml::table users;
  for (const auto& [uid, user] : settings.users)
    users.insert(user.name, describe(user.quota_table));
  toml::table all{{"format", kFormat},
                  {"socket", settings.socket},
                  {"listen", settings.listen->endpoint.text()},
                  {"metrics", settings.metrics ? settings.metrics->endpoint.text() : "off"},
                  {"log_level", kLevels.at(static_cast<std::size_t>(settings.log_level))},
                  {"peer_timeout", in_seconds(settings.timeouts.peer.count())},
                  {"stop_timeout", in_seconds(settings.stop_timeout.count())},
                  {"quotas", describe(settings.everyone)},
                  {"users", std::move(users)},
                  {"rules", std::move(rules)}};
  if (!settings.cluster_key.empty()) all.insert("cluster_key", settings.cluster_key);
  if (settings.transport != TransportChoice::kAuto)
    all.insert("transport", name_of(settings.transport));
  if (settings.io_threads) all.insert("io_threads", std::int64_t{*settings.io_threads});
  std::ostringstream text;
  text << all << '\n';
  return text.str();
}

void set_listen(Settings& settings, const std::string& text) {
  settings.listen = Settings::Port{Endpoint::parse(text)};
}

void set_metrics(Settings& settings, const std::string& text) {
  settings.metrics.reset();
  if (text != "off") settings.metrics = Settings::Port{Endpoint::parse(text)};
}

void set_cluster_key(Settings& settings, const std::string& path) {
  // An unset variable in a script must not turn encryption off.
  if (path.empty()) refuse("this must be a file's path. For no key, leave it out");
  settings.cluster_key = path;
}

void set_peer_timeout(Settings& settings, const std::string& text) {
  settings.timeouts.peer = time_in(text, 1, 86'400);
}

void set_stop_timeout(Settings& settings, const std::string& text) {
  settings.stop_timeout = time_in(text, 0, 3600);
}

void set_transport(Settings& settings, const std::string& text) {
  constexpr std::array<std::string_view, 3> kNames{"auto", "tcp", "fabric"};
  const auto choice = transport_called(in_lower_case(text));
  if (!choice) refuse(quote(text), " is not auto, tcp or fabric", did_you_mean(text, kNames));
  settings.transport = *choice;
}

void set_io_threads(Settings& settings, const std::string& text) {
  settings.io_threads.reset();
  if (in_lower_case(text) == "auto") return;
  unsigned count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || end != text.data() + text.size() || count > kMaxIoThreads) {
    refuse(quote(text), " is not \"auto\" or a number from 0 to ", kMaxIoThreads);
  }
  settings.io_threads = count;
}

void set_log_level(Settings& settings, const std::string& text) {
  const std::string word = in_lower_case(text);
  const auto* level = std::find(kLevels.begin(), kLevels.end(), word == "warning" ? "warn" : word);
  if (level == kLevels.end())
    refuse(quote(text), " is not debug, info, warn or error", did_you_mean(text, kLevels));
  settings.log_level = static_cast<log::Level>(level - kLevels.begin());
}

}  // namespace huddle::daemon
