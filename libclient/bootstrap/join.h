#pragma once

#include <memory>

#include <huddle/huddle.h>

#include "libclient/group/group.h"
#include "libclient/stores/store.h"

namespace huddle::client {

/// How the join in which a group grows differs from any other.
struct JoinPurpose {
  /// What its errors start with. Empty for `describe_join`.
  std::string subject;
  /// The timeout of the new group's calls, or 0 for that of the join.
  std::int64_t call_timeout_ms = 0;
  /// See JoinParams for these two.
  std::function<void()> check = [] {};
  bool is_growing = false;
};

/// Joins a group through `store`, or if that is null through the URL in the options or the
/// environment. `options.store` is not read.
std::shared_ptr<Group> join(const huddle_join_options& options, Store* store,
                            const JoinPurpose& purpose = {});

/// The subject of a join's errors: `joining group "world"`.
std::string describe_join(const huddle_join_options& options);

}  // namespace huddle::client
