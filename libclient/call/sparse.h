// The daemon sees a sparse tensor as rows with one 64-bit key each: the entry's position in
// row-major order. The library turns indices into keys, and back.
#pragma once

#include <huddle/huddle.h>

#include "libclient/call/call.h"

namespace huddle::client {

/// As the functions of arguments.h.
void describe_sparse(CollectiveCall& call, const huddle_sparse_tensor* given,
                     huddle_sparse_tensor** out);

void free_sparse(huddle_sparse_tensor* result);

}  // namespace huddle::client
