// What is derived from a group's secret.
#pragma once

#include <string_view>

#include "shm/messages/roster.h"

namespace huddle::daemon {

/// HMAC-SHA-256 of a purpose and a message, cut to 128 bits.
Token derive(const Token& secret, std::string_view purpose, std::string_view message);

/// What daemons know a group by, and as secret as its secret. It covers the whole roster, so ranks
/// that differ in any part of that are in different groups.
Token group_id(const shm::Roster& roster);

/// See RouteToken.
Token make_route_token(const Token& group, const Token& from, const Token& to);

}  // namespace huddle::daemon
