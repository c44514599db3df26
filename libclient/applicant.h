#pragma once

#include <huddle/huddle.h>

#include "libclient/rendezvous.h"

namespace huddle::client {

/// Fills in all but the group's name and the wanted key, from a join's options and the environment.
/// Throws if they make no sense.
void complete(Applicant& applicant, const huddle_join_options& options);

}  // namespace huddle::client
