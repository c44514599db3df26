#pragma once

#include <huddle/huddle.h>

#include <functional>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/pytorch/group_identity.h"

namespace huddle::pytorch {

/// Called without the GIL each time that a join polls the store. An exception from it ends the
/// join.
using JoinGuard = std::function<void()>;

struct JoinRequest {
  int rank = 0;
  std::int64_t timeout_ms = 0;
  JoinGuard guard;
  /// See huddle_join_options. Empty for the launcher's.
  std::string job;
  /// See huddle_store_callbacks.
  std::string store_address;
};

/// Joins a group through one of PyTorch's stores. Ctrl-C ends the wait.
huddle_group* join(c10d::Store& store, const GroupIdentity& group, const JoinRequest& request);

/// Returns an identity for a group whose ranks may come from different jobs, and so from different
/// launchers. The first rank to ask makes it up, and leaves it in the store for the others. It is
/// empty, which stands for the launcher's, if the store has no compareSet.
std::string agree_on_job(c10d::Store& store);

/// Where the store's keys are: its server or its file, and its prefixes.
std::string address_of(c10d::Store& store);

/// The text to append to an error that `store` has caused. It says where the store's server is, and
/// is empty if there is none.
std::string note_on_host(c10d::Store& store);

}  // namespace huddle::pytorch
