#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client::meeting {
namespace {

std::string members_of(const JoinParams& applicant) {
  const std::vector<std::int32_t>& global = applicant.global_ranks;
  if (global.empty()) return concat("global ranks 0 to ", applicant.size - 1);
  constexpr std::size_t kMostShown = 16;
  std::string text = "global ranks [";
  for (std::size_t i = 0; i < std::min(global.size(), kMostShown); ++i) {
    text += concat(i == 0 ? "" : ", ", global[i]);
  }
  return text + (global.size() > kMostShown ? concat(", ...], ", global.size(), " in all") : "]");
}

std::uint64_t scope_of(const JoinParams& applicant) {
  if (applicant.job.empty() && applicant.global_ranks.empty()) return 0;
  return fingerprint(encode(applicant.job) + encode(applicant.global_ranks));
}

std::string name_of_job(const std::string& job) {
  return job.empty() ? "a job with no identity" : "job " + quote(job);
}

}  // namespace

std::optional<Details> Greeting::read_details() const {
  try {
    if (version.protocol == shm::kClientProtocol) return decode<Details>(details);
  } catch (const StatusError&) {
  }
  return std::nullopt;
}

Meeting::Meeting(const JoinParams& applicant, Store& store)
    : me_(applicant), store_(store), claim_{Token::random(),        applicant.process,
                                            applicant.job,          members_of(applicant),
                                            scope_of(applicant),    applicant.size,
                                            applicant.global_rank()} {}

std::string Meeting::key(std::string_view leaf) const {
  return shared_key(claim_.scope == 0 ? std::string(leaf) : concat(claim_.scope, "/", leaf));
}

std::string Meeting::shared_key(std::string_view leaf) const {
  return concat("huddle/", me_.group, "/", leaf);
}

void Meeting::try_to(const std::function<void()>& inform) {
  try {
    inform();
  } catch (const StatusError&) {
  }
}

void Meeting::discard(const std::string& name) {
  try {
    if (store_removes_) store_.remove(name);
  } catch (const StatusError&) {
    // Each try at a silent server would take long.
    store_removes_ = false;
  }
}

void Meeting::object(std::vector<Token> attempts, const StatusError& error) {
  try_to([&] { store_.set(key("objection"), encode(Objection{attempts, error})); });
}

StatusError Meeting::as_mine(const StatusError& fault) const {
  if (fault.culprit != kNobody) return fault;
  return {fault.status, concat("rank ", me_.rank, ": ", fault.message), me_.rank};
}

StatusError Meeting::absence(const std::vector<int>& ranks) const {
  const std::string who =
      list_ranks(ranks.size(), [&](std::size_t i) { return concat("rank ", ranks[i]); });
  const char* verb = ranks.size() == 1 ? " has not joined" : " have not joined";
  return timeout_error(me_.timeout_ms, who + verb, ranks.front());
}

StatusError Meeting::rivalry(const Process& rival) const {
  return {HUDDLE_ERROR_MISMATCH,
          concat("rank ", me_.rank, " is claimed twice, by ", me_.process.describe(), " and by ",
                 rival.describe(), ". Either two processes have the same RANK, or two jobs share ",
                 "the store and need different values of HUDDLE_JOB"),
          me_.rank};
}

std::string Meeting::contrast(const Claim& other) const {
  if (other.job == claim_.job) {
    return concat(other.process.describe(), " asks for ", plain(other.members),
                  ", but this rank for ", claim_.members);
  }
  return concat(other.process.describe(), " is of ", name_of_job(other.job),
                ", but this rank is of ", name_of_job(claim_.job),
                ". Give each job its own store, or the ranks of one job the same HUDDLE_JOB");
}

std::optional<std::string> Meeting::confront_host() {
  if (const auto rival = read<Beacon>(key("host"))) {
    const StatusError error = rivalry(rival->host.process);
    object({rival->host.attempt}, error);
    throw StatusError(error);
  }
  const auto other = read<Beacon>(shared_key("any-host"));
  if (!other || other->host.scope == claim_.scope) return std::nullopt;
  return contrast(other->host);
}

}  // namespace huddle::client::meeting
