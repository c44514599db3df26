// Backs `DistBackendError.culprit`. An error passes through PyTorch's futures and its autograd
// engine, which keep only its type and its message. So the culprit is looked up by the message.
#pragma once

#include <optional>
#include <string>

#include "python/pytorch/errors.h"
#include "python/pytorch/group_identity.h"

namespace huddle::pytorch {

/// Remembers whom a failure in the group blames.
void note_culprit(const Failure& failure, const GroupIdentity& group);

/// The global rank that a recent error blames, if its message is part of `text`.
std::optional<int> find_culprit(const std::string& text);

}  // namespace huddle::pytorch
