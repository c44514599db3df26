// Checks the arguments of a collective, and fills in its call. Each function throws what the rank
// "passed", such as "the unknown dtype 99".
#pragma once

#include <huddle/huddle.h>

#include "libclient/call/call.h"

namespace huddle::client {

/// What all forms of all collectives have. Those that a collective lacks are ignored.
struct Arguments {
  shm::Collective collective = shm::Collective::kBarrier;
  const huddle_call_options* options = nullptr;
  huddle_dtype dtype{};
  huddle_op op{};
  int root = 0;
};

struct Caller {
  int rank = 0;
  int size = 0;
};

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat(parts...));
}

huddle_call_options apply_options(Operation& operation, const huddle_call_options* given);
std::size_t width_of(huddle_dtype dtype);

/// This comes first. For a barrier it is all.
void describe(CollectiveCall& call, const Arguments& arguments, Caller caller);

void describe_plain(CollectiveCall& call, Caller caller, const void* in, void* out,
                    std::size_t count);
/// `out_counts` is for all-to-all alone.
void describe_uneven(CollectiveCall& call, Caller caller, const void* in, void* out,
                     const std::size_t* counts, const std::size_t* out_counts);
void describe_coalesced(CollectiveCall& call, Caller caller, const huddle_tensor* tensors,
                        std::size_t count);

}  // namespace huddle::client
