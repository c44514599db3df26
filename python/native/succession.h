// Only one side of a cut may go on. In `shrink_group` the caller names the survivors, so two sides
// that both reach the store can each exclude the other. One key of the parent group decides between
// them: the first side to write its members there is the parent's successor.
#pragma once

#include <torch/csrc/distributed/c10d/Store.hpp>

#include "python/native/identity.h"

namespace huddle::pytorch {

/// Removes the key that an earlier group of this identity has left. Rank 0 calls this before the
/// group's join, and so before any member can shrink it.
void forget_successor(c10d::Store& store, const Identity& group);

/// Throws if another side has gone on. The survivors ask while they join, since a rank that they
/// wait for may be on that side, and would never come.
void refuse_if_succeeded(c10d::Store& store, const Identity& parent,
                         const std::vector<int>& survivors);

/// Throws unless `survivors` may go on. Each of them calls this once they have all joined, so that
/// a list with a dead rank in it never takes the place. It answers signals while it waits.
void claim_succession(c10d::Store& store, const Identity& parent,
                      const std::vector<int>& survivors);

}  // namespace huddle::pytorch
