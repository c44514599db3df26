#include "libclient/join.h"

#include "libclient/discovery.h"
#include "libclient/environment.h"
#include "libclient/options.h"
#include "libclient/rendezvous.h"
#include "libclient/store_api.h"
#include "libclient/stores/hosting.h"

namespace huddle::client {
namespace {

using shm::concat;
using shm::Error;

void complete(Applicant& applicant, const huddle_join_options& options) {
  if (applicant.group.size() > shm::kMaxNameBytes) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("the name has ", applicant.group.size(),
                                              " bytes, but the limit is ", shm::kMaxNameBytes));
  }
  const auto [rank, size] =
      options.size == 0 ? membership_from_launcher() : Membership{options.rank, options.size};
  if (size < 1 || size > shm::kMaxRanks) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("the group size (WORLD_SIZE) is ", size,
                                              ", but must be 1 to ", shm::kMaxRanks));
  }
  if (rank < 0 || rank >= size) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("the rank (RANK) is ", rank, ", but a group of ",
                                              size, " has ranks 0 to ", size - 1));
  }
  constexpr std::uint64_t kKnownFlags = HUDDLE_JOIN_EAGER_LINKS | HUDDLE_JOIN_WIDE_PARTIALS;
  if ((options.flags & ~kKnownFlags) != 0) {
    throw Error(HUDDLE_ERROR_ARGUMENT,
                concat("the flags ", options.flags & ~kKnownFlags, " are unknown"));
  }
  const std::int64_t weight = options.weight != 0 ? options.weight : default_weight();
  if (weight < 1 || weight > shm::kMaxWeight) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("the weight (HUDDLE_WEIGHT) is ", weight,
                                              ", but must be 1 to ", shm::kMaxWeight));
  }
  applicant.weight = static_cast<std::uint32_t>(weight);
  applicant.flags = options.flags;
  applicant.uses_lane = lane_is_on();
  applicant.rank = rank;
  applicant.size = size;
  applicant.timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : default_timeout_ms();
  applicant.deadline = shm::deadline_after(shm::Clock::now(), applicant.timeout_ms);
}

std::shared_ptr<Group> meet(const Applicant& applicant, Store& store) {
  auto daemon = connect_to_daemon(applicant.deadline);
  Admission admission = rendezvous(applicant, store, *daemon);
  return std::make_shared<Group>(std::move(admission), std::move(daemon),
                                 Habits{applicant.timeout_ms, applicant.uses_lane});
}

/// After a success every rank has attached, so none needs the store any more.
std::shared_ptr<Group> meet_as_host(const Applicant& applicant, const StoreUrl& url) {
  const auto server = host_store(url);
  try {
    return meet(applicant, *server);
  } catch (const Error&) {
    // The others are still reading why.
    server->linger();
    throw;
  }
}

std::shared_ptr<Group> meet_at_rank_0(const Applicant& applicant, const StoreUrl& url) {
  for (;;) {
    std::shared_ptr<Store> store;
    try {
      store = open_store(url, applicant.deadline, applicant.timeout_ms);
    } catch (const Error& error) {
      if (error.status != HUDDLE_ERROR_TIMEOUT) throw;
      throw Error(error.status, error.message + ", which rank 0 should host", 0);
    }
    try {
      return meet(applicant, *store);
    } catch (const StoreLost& loss) {
      // That was the server of an earlier join, or rank 0 has died and may be started again. A rank
      // is done with the store before it attaches, so it can start over.
      if (shm::Clock::now() < applicant.deadline) continue;
      throw shm::timeout_error(applicant.timeout_ms, "rank 0 has not joined: " + loss.message, 0);
    }
  }
}

}  // namespace

std::shared_ptr<Group> join(const huddle_join_options* given) {
  huddle_join_options options = HUDDLE_JOIN_OPTIONS_INIT;
  try {
    options = read_options(given, options, "huddle_join_options");
  } catch (const Error& error) {
    throw Error(error.status, "huddle_join was passed " + error.message);
  }

  Applicant applicant{.group = options.name != nullptr ? options.name : "world"};
  try {
    complete(applicant, options);
    if (options.store != nullptr) return meet(applicant, *store_of(options.store, "huddle_join"));
    const auto url =
        StoreUrl::parse(options.store_url != nullptr ? options.store_url : default_store_url());
    // open_store refuses port 0, which no other rank could find.
    if (url.scheme != StoreUrl::Scheme::kTcp || url.port == 0) {
      return meet(applicant, *open_store(url, applicant.deadline, applicant.timeout_ms));
    }
    return applicant.rank == 0 ? meet_as_host(applicant, url) : meet_at_rank_0(applicant, url);
  } catch (const Error& error) {
    throw error.about("joining group " + shm::quote(applicant.group.substr(0, shm::kMaxNameBytes)));
  }
}

}  // namespace huddle::client
