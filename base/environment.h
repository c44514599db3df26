// The environment variables that both libhuddle and the `huddle` command read, and must read alike.
// A variable that is unset gives an empty result.
#pragma once

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <optional>
#include <string>

#include "base/error.h"
#include "base/text.h"

namespace huddle {

inline std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// The daemon's socket, where the user has chosen one.
inline std::string named_socket() { return environment_variable("HUDDLE_SOCKET"); }

/// The configuration file for the daemons that are started on a job's behalf.
inline std::string named_configuration() { return environment_variable("HUDDLE_CONFIG"); }

/// Where the daemons that are started on a job's behalf serve metrics.
inline std::string named_metrics_address() { return environment_variable("HUDDLE_METRICS"); }

/// The network interfaces that a daemon is to announce, separated by commas.
inline std::string named_interfaces() {
  const std::string own = environment_variable("HUDDLE_IFNAME");
  std::string names = own.empty() ? environment_variable("GLOO_SOCKET_IFNAME") : own;
  std::erase(names, ' ');
  return names;
}

/// What may carry tensors between nodes.
enum class TransportChoice : std::uint8_t { kAuto, kTcp, kFabric };

inline std::string_view name_of(TransportChoice choice) {
  return choice == TransportChoice::kTcp      ? "tcp"
         : choice == TransportChoice::kFabric ? "fabric"
                                              : "auto";
}

inline std::optional<TransportChoice> transport_called(std::string_view name) {
  for (const auto it : {TransportChoice::kAuto, TransportChoice::kTcp, TransportChoice::kFabric}) {
    if (name_of(it) == name) return it;
  }
  return std::nullopt;
}

/// HUDDLE_TRANSPORT. Throws if it is none of the choices.
inline std::optional<TransportChoice> named_transport() {
  const std::string name = environment_variable("HUDDLE_TRANSPORT");
  if (const auto choice = transport_called(name); choice || name.empty()) return choice;
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat("HUDDLE_TRANSPORT is ", quote(name),
                                                  ", but must be auto, tcp or fabric"));
}

/// The number in a variable. If there is none, it throws an error that says what is `expected`.
template <class Number>
Number number_in(const char* name, const char* expected) {
  const std::string text = environment_variable(name);
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(value)) {
    const std::string found = text.empty() ? "not set" : quote(text);
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat(name, " is ", found, ", but must be ", expected));
  }
  return value;
}

/// HUDDLE_WARN_AFTER in milliseconds, which is negative for never. Throws if it is no number.
inline std::optional<std::int64_t> named_warn_after_ms() {
  if (environment_variable("HUDDLE_WARN_AFTER").empty()) return std::nullopt;
  const auto seconds =
      number_in<double>("HUDDLE_WARN_AFTER", "a number of seconds, or -1 for never");
  // Every call waits a little, so even 0 allows a moment.
  return seconds < 0 ? -1 : std::llround(std::clamp(seconds, 0.25, 1e9) * 1000);
}

}  // namespace huddle
