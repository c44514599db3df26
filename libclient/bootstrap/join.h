#pragma once

#include <memory>

#include <huddle/huddle.h>

#include "libclient/group/group.h"
#include "libclient/stores/store.h"

namespace huddle::client {

/// Joins a group through `store`, or if that is null through the URL in the options or the
/// environment. `options.store` is not read.
std::shared_ptr<Group> join(const huddle_join_options& options, Store* store);

/// The subject of a join's errors: `joining group "world"`.
std::string describe_join(const huddle_join_options& options);

}  // namespace huddle::client
