#pragma once

#include <huddle/huddle.h>

#include "libclient/bootstrap/rendezvous.h"

namespace huddle::client {

/// Fills in `params` from the options and the environment, and throws if they are invalid. The
/// caller has already set `params.group` and `params.history`.
void fill_join_params(JoinParams& params, const huddle_join_options& options);

}  // namespace huddle::client
