// The kernels of `torch.ops.huddle`. python/huddle/_pytorch/operators.py has the part that
// torch.compile needs.
#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace huddle::pytorch {

/// Must be called only once.
void register_operators();

/// Tells the operators which group is the default one, or null if there is none. PyTorch keeps that
/// only in Python, and a kernel runs without the GIL.
void set_default_group(c10d::ProcessGroup* group);

}  // namespace huddle::pytorch
