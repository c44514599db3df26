// The tokens that are derived from a group's secret.
#pragma once

#include <string_view>

#include "shm/messages/roster.h"

namespace huddle::daemon {

/// HMAC-SHA-256 of a purpose and a message, cut to 128 bits.
Token derive(const Token& secret, std::string_view purpose, std::string_view message);

/// The id by which daemons know a group. It is as confidential as the group's secret. It covers the
/// whole roster, so ranks whose rosters differ in any way are in different groups.
Token group_id(const shm::Roster& roster);

/// See RouteToken.
Token make_route_token(const Token& group, const Token& from, const Token& to);

}  // namespace huddle::daemon
