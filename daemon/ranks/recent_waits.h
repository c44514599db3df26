#pragma once

#include <span>

#include "daemon/ranks/call_log.h"
#include "shm/messages/node_view.h"

namespace huddle::daemon {

/// Sums up who has waited for whom in a group's recent calls. `ranks` are this node's, in order.
shm::RecentWaits sum_recent_waits(const CallLog& log, std::span<const shm::RankStatus> ranks,
                                  Time now);

}  // namespace huddle::daemon
