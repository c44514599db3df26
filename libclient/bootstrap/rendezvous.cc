#include "libclient/bootstrap/rendezvous.h"

#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client {
namespace {

std::vector<std::uint64_t> take_part(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                     const std::optional<StatusError>& fault) {
  return (params.rank == 0 ? bootstrap::run_root : bootstrap::run_non_root)(params, store, daemon,
                                                                            fault);
}

}  // namespace

std::vector<std::uint64_t> rendezvous(const JoinParams& params, Store& store, LocalDaemon& daemon) {
  return take_part(params, store, &daemon, std::nullopt);
}

void withdraw(const JoinParams& params, Store& store, const StatusError& fault) {
  try {
    take_part(params, store, nullptr, fault);
  } catch (const StatusError&) {
    // A withdrawal always ends in an error, and the caller already has the original cause.
  }
}

std::optional<std::string> check_other_root(const JoinParams& params, Store& store) {
  return bootstrap::Bootstrap(params, store).check_other_root();
}

}  // namespace huddle::client
