// The daemon sees a sparse tensor as rows with one 64-bit key each: the entry's position in
// row-major order. The library turns indices into keys, and back.
#pragma once

#include <huddle/huddle.h>

#include "libclient/call/call.h"

namespace huddle::client {

/// Checks a sparse allreduce's arguments and fills in its call, as the functions of arguments.h do.
/// `*out` is set when the call succeeds.
void describe_sparse(CollectiveCall& call, const huddle_sparse_tensor* given,
                     huddle_sparse_tensor** out);

/// Frees what a sparse allreduce stored in `*out`.
void free_sparse(huddle_sparse_tensor* result);

}  // namespace huddle::client
