#pragma once

#include <huddle/huddle.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/native/group_identity.h"

namespace huddle::pytorch {

/// Called without the GIL whenever a join looks for its peers. What it throws ends the join.
using JoinGuard = std::function<void()>;

/// Joins a group whose ranks meet in one of PyTorch's stores. It answers signals while it waits.
huddle_group* join(c10d::Store& store, const GroupIdentity& group, int rank,
                   std::int64_t timeout_ms, const JoinGuard& guard);

/// What to add to an error that `store` has caused: where its server is, if it has one.
std::string note_on_host(c10d::Store& store);

}  // namespace huddle::pytorch
