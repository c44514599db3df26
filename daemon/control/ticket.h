#pragma once

#include "daemon/transport/frame.h"

namespace huddle::daemon {

/// HMAC-SHA-256 of the two node ids under the group's secret, cut to 128 bits.
Ticket make_ticket(const shm::Token& secret, const shm::Token& from, const shm::Token& to);

}  // namespace huddle::daemon
