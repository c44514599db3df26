// The kernels of `torch.ops.huddle`. python/huddle/_pytorch/operators.py has the part that
// torch.compile needs.
#pragma once

#include <pybind11/pybind11.h>

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

namespace huddle::pytorch {

/// Must be called only once.
void register_operators();

/// Wraps `general`, which is PyTorch's function for calling `all_reduce_` from Python. For the
/// usual arguments, the wrapper goes straight to the dispatcher. PyTorch's parsing of them against
/// the schema would take as long as a small call does.
pybind11::object add_shortcut(const pybind11::object& general);

/// Tells the operators which group is the default one, or null if there is none. PyTorch keeps that
/// only in Python, and a kernel runs without the GIL.
void set_default_group(c10d::ProcessGroup* group);

}  // namespace huddle::pytorch
