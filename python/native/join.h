#pragma once

#include <huddle/huddle.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

namespace huddle::pytorch {

/// Joins a group whose ranks meet in one of PyTorch's stores. It answers signals while it waits.
huddle_group* join(const c10::intrusive_ptr<c10d::Store>& store, const std::string& name, int rank,
                   int size, std::int64_t timeout_ms);

}  // namespace huddle::pytorch
