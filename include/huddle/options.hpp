// The option structs of the C API, with C++ types.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include <huddle/huddle.h>
#include <huddle/store.hpp>

namespace huddle {

/// A timeout that never runs out.
inline constexpr std::chrono::milliseconds kForever{-1};

/// See huddle_join_options for the fields. A field that is zero or empty takes its default.
struct JoinOptions {
  int rank = 0;
  int size = 0;
  std::string name{};
  std::string store_url{};
  std::chrono::milliseconds timeout{0};
  /// A store to use instead of store_url.
  Store store{};
  /// Sets HUDDLE_JOIN_EAGER_LINKS.
  bool eager_links = false;
  /// Sets HUDDLE_JOIN_WIDE_PARTIALS.
  bool wide_partials = false;
  int weight = 0;
  /// Sets HUDDLE_JOIN_ALLOW_MINORITY.
  bool allow_minority = false;
  /// Sets HUDDLE_JOIN_NARROW_PARTIALS.
  bool narrow_partials = false;
  /// The global rank of each member. It must be empty or have `size` entries.
  std::vector<int> members{};
  std::string job{};
  std::string label{};
};

/// See huddle_grow_options for the fields. A field that is zero or empty takes its default.
struct GrowOptions {
  int size = 0;
  std::string store_url{};
  Store store{};
  std::chrono::milliseconds timeout{0};
  /// It must be empty or have `size` entries.
  std::vector<int> members{};
};

/// See huddle_call_options for the fields.
struct CallOptions {
  std::chrono::milliseconds timeout{0};
  double scale = 1;
  huddle_algorithm algorithm = HUDDLE_ALGORITHM_AUTO;
  int base = 0;
  void* stream = nullptr;
};

namespace detail {

inline const char* null_if_empty(const std::string& text) {
  return text.empty() ? nullptr : text.c_str();
}

inline const int* members_of(const std::vector<int>& members, int size) {
  if (members.empty()) return nullptr;
  if (members.size() == static_cast<std::size_t>(size)) return members.data();
  throw Error(HUDDLE_ERROR_ARGUMENT, "there are " + std::to_string(members.size()) +
                                         " members, but the size is " + std::to_string(size));
}

/// The result points into `options`.
inline huddle_join_options to_c(const JoinOptions& options) {
  huddle_join_options plain = HUDDLE_JOIN_OPTIONS_INIT;
  plain.store = options.store.handle();
  plain.rank = options.rank;
  plain.size = options.size;
  plain.name = null_if_empty(options.name);
  plain.store_url = null_if_empty(options.store_url);
  plain.timeout_ms = options.timeout.count();
  plain.weight = options.weight;
  if (options.eager_links) plain.flags |= HUDDLE_JOIN_EAGER_LINKS;
  if (options.wide_partials) plain.flags |= HUDDLE_JOIN_WIDE_PARTIALS;
  if (options.allow_minority) plain.flags |= HUDDLE_JOIN_ALLOW_MINORITY;
  if (options.narrow_partials) plain.flags |= HUDDLE_JOIN_NARROW_PARTIALS;
  plain.members = members_of(options.members, options.size);
  plain.job = null_if_empty(options.job);
  plain.label = null_if_empty(options.label);
  return plain;
}

/// The result points into `options`.
inline huddle_grow_options to_c(const GrowOptions& options) {
  huddle_grow_options plain = HUDDLE_GROW_OPTIONS_INIT;
  plain.size = options.size;
  plain.store_url = null_if_empty(options.store_url);
  plain.store = options.store.handle();
  plain.timeout_ms = options.timeout.count();
  plain.members = members_of(options.members, options.size);
  return plain;
}

inline huddle_call_options to_c(const CallOptions& options) {
  huddle_call_options plain = HUDDLE_CALL_OPTIONS_INIT;
  plain.timeout_ms = options.timeout.count();
  plain.scale = options.scale;
  plain.algorithm = options.algorithm;
  plain.base = options.base;
  plain.stream = options.stream;
  return plain;
}

}  // namespace detail
}  // namespace huddle
