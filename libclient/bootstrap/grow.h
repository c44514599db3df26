#pragma once

#include <memory>

#include <huddle/huddle.h>

#include "libclient/group/group.h"
#include "libclient/stores/store.h"

namespace huddle::client {

/// See huddle_grow. `store` stands in for `options.store`, and may be null.
std::shared_ptr<Group> grow(Group& old, const huddle_grow_options& options, Store* store);

}  // namespace huddle::client
