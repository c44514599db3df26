#pragma once

#include <huddle/huddle.h>

#include "libclient/bootstrap/rendezvous.h"

namespace huddle::client {

/// Fills in what a join's options and the environment say, given the group's name and the
/// process's history. Throws if they make no sense.
void fill_join_params(JoinParams& params, const huddle_join_options& options);

}  // namespace huddle::client
