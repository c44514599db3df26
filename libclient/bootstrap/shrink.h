#pragma once

#include <memory>

#include "libclient/group/group.h"

namespace huddle::client {

/// The daemons agree on the survivors and make their group. The rank only asks, and waits.
std::shared_ptr<Group> shrink(Group& old);

}  // namespace huddle::client
