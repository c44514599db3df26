// Checks the arguments of a call, and fills in its Operation. The message of each error completes
// the sentence "rank N passed ...", as "the unknown dtype 99" does.
#pragma once

#include <huddle/huddle.h>

#include "libclient/call/call.h"
#include "libclient/call/p2p_request.h"

namespace huddle::client {

/// The arguments that all forms of the collectives share. A collective ignores those that it does
/// not have.
struct Arguments {
  shm::Collective collective = shm::Collective::kBarrier;
  const huddle_call_options* options = nullptr;
  huddle_dtype dtype{};
  huddle_op op{};
  int root = 0;
};

/// The calling rank, and the size of its group.
struct Caller {
  int rank = 0;
  int size = 0;
};

template <class... Parts>
[[noreturn]] void reject(const Parts&... parts) {
  throw StatusError(HUDDLE_ERROR_ARGUMENT, concat(parts...));
}

/// Whether the options are sure to be valid, apart from what only a collective looks at.
inline bool are_plain(const huddle_call_options* options) {
  return options == nullptr ||
         (options->struct_size == sizeof *options && options->mistake == nullptr &&
          (options->flags & ~std::uint64_t{HUDDLE_CALL_WAIT_FOLLOWS}) == 0);
}
/// Checks the options, and stores their timeout and stream in the operation.
huddle_call_options apply_options(Operation& operation, const huddle_call_options* given);
/// The bytes of one element. Throws if the dtype is unknown.
std::size_t width_of(huddle_dtype dtype);

/// Call this first, and then one of the functions below. A barrier needs only this one.
void describe(CollectiveCall& call, const Arguments& arguments, Caller caller);

/// For a collective with a single count.
void describe_plain(CollectiveCall& call, Caller caller, const void* in, void* out,
                    std::size_t count);
/// For the v forms, which have a count for each rank. Only all-to-all has `out_counts`.
void describe_uneven(CollectiveCall& call, Caller caller, const void* in, void* out,
                     const std::size_t* counts, const std::size_t* out_counts);
void describe_coalesced(CollectiveCall& call, Caller caller, const huddle_tensor* tensors,
                        std::size_t count);

/// A request with bad arguments is returned as rejected.
std::shared_ptr<P2pRequest> make_request(const P2pArgs& args, Caller caller);

}  // namespace huddle::client
