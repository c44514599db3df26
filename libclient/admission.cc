#include "libclient/admission.h"

namespace huddle::client {

Attachment::Attachment(Connection& daemon, shm::Roster roster, int rank, std::int64_t timeout_ms)
    : daemon_(daemon), admission_{std::move(roster), rank} {
  // Every rank on the roster is known to have been there a moment ago.
  constexpr std::int64_t kLongestMs = 60'000;
  timeout_ms = timeout_ms < 0 ? kLongestMs : std::min(timeout_ms, kLongestMs);
  // The daemon keeps the same time, and can say who is missing.
  deadline_ = shm::deadline_after(shm::Clock::now(), timeout_ms) + std::chrono::seconds(3);
  daemon_.send(shm::Attach{admission_.roster, shm::Rank{rank}, timeout_ms});
  daemon_.expect<shm::Attached>(deadline_);
}

Admission Attachment::await_everyone() && {
  admission_.joined = daemon_.expect<shm::Joined>(deadline_);
  return std::move(admission_);
}

}  // namespace huddle::client
