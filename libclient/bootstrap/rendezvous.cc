#include "libclient/bootstrap/rendezvous.h"

#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client {
namespace {

std::vector<std::uint64_t> take_part(const JoinParams& applicant, Store& store, LocalDaemon* daemon,
                                     const std::optional<StatusError>& fault) {
  return (applicant.rank == 0 ? meeting::run_host : meeting::run_visitor)(applicant, store, daemon,
                                                                          fault);
}

}  // namespace

std::vector<std::uint64_t> rendezvous(const JoinParams& applicant, Store& store,
                                      LocalDaemon& daemon) {
  return take_part(applicant, store, &daemon, std::nullopt);
}

void withdraw(const JoinParams& applicant, Store& store, const StatusError& fault) {
  try {
    take_part(applicant, store, nullptr, fault);
  } catch (const StatusError&) {
    // It always fails, and the caller has the first cause.
  }
}

std::optional<std::string> confront_host(const JoinParams& applicant, Store& store) {
  return meeting::Meeting(applicant, store).confront_host();
}

}  // namespace huddle::client
