#pragma once

#include <span>

#include "shm/roster.h"

namespace huddle::daemon {

/// What auto means where a group's own rules do not say. Some row fits every call.
std::span<const shm::Rule> built_in_rules();

}  // namespace huddle::daemon
