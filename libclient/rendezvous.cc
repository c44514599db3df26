#include "libclient/rendezvous.h"

#include "libclient/meeting.h"

namespace huddle::client {
namespace {

void take_part(const Applicant& applicant, Store& store, LocalDaemon* daemon,
               const std::optional<shm::Error>& fault) {
  (applicant.rank == 0 ? meeting::run_host : meeting::run_visitor)(applicant, store, daemon, fault);
}

}  // namespace

void rendezvous(const Applicant& applicant, Store& store, LocalDaemon& daemon) {
  take_part(applicant, store, &daemon, std::nullopt);
}

void withdraw(const Applicant& applicant, Store& store, const shm::Error& fault) {
  try {
    take_part(applicant, store, nullptr, fault);
  } catch (const shm::Error&) {
    // It always fails, and the caller has the first cause.
  }
}

std::optional<std::string> confront_host(const Applicant& applicant, Store& store) {
  return meeting::Meeting(applicant, store).confront_host();
}

}  // namespace huddle::client
