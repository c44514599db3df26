// How ranks agree on a roster, through a store that may hold the keys of earlier attempts.
//
// A rank posts a greeting with a fresh nonce, and waits at a key named after that nonce, which
// cannot be stale. Rank 0 answers there with an invitation that names this round. The rank greets
// again, echoing the round, which shows rank 0 that this greeting is not stale either. When all
// have done so, rank 0 posts the roster and tells each rank to take it.
#pragma once

#include <cstdint>
#include <string>

#include "libclient/admission.h"
#include "libclient/stores/store.h"

namespace huddle::client {

struct Applicant {
  std::string group;
  int rank = 0;
  int size = 0;
  std::int64_t timeout_ms = 0;
  shm::Time deadline;
  std::uint64_t flags = 0;
  std::uint32_t weight = 1;
  bool uses_lane = true;
};

/// Returns once all ranks have attached to their daemons, and removes what it put in the store.
Admission rendezvous(const Applicant& applicant, Store& store, Connection& daemon);

}  // namespace huddle::client
