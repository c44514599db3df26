#pragma once

#include <memory>

#include <huddle/huddle.h>

#include "libclient/group/group.h"

namespace huddle::client {

std::shared_ptr<Group> join(const huddle_join_options* given);

}  // namespace huddle::client
