#pragma once

#include <huddle/huddle.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/native/group_identity.h"

namespace huddle::pytorch {

/// Called without the GIL each time that a join polls the store. An exception from it ends the
/// join.
using JoinGuard = std::function<void()>;

/// Joins a group through one of PyTorch's stores. It runs Python's signal handlers while it waits.
huddle_group* join(c10d::Store& store, const GroupIdentity& group, int rank,
                   std::int64_t timeout_ms, const JoinGuard& guard);

/// The text to append to an error that `store` has caused. It says where the store's server is, and
/// is empty if there is none.
std::string note_on_host(c10d::Store& store);

}  // namespace huddle::pytorch
