#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client::bootstrap {
namespace {

std::string members_of(const JoinParams& params) {
  const std::vector<std::int32_t>& global = params.global_ranks;
  if (global.empty()) return concat("global ranks 0 to ", params.size - 1);
  constexpr std::size_t kMaxShown = 16;
  std::string text = "global ranks [";
  for (std::size_t i = 0; i < std::min(global.size(), kMaxShown); ++i) {
    text += concat(i == 0 ? "" : ", ", global[i]);
  }
  return text + (global.size() > kMaxShown ? concat(", ...], ", global.size(), " in all") : "]");
}

std::uint64_t scope_of(const JoinParams& params) {
  if (params.job.empty() && params.global_ranks.empty()) return 0;
  return fingerprint(encode(params.job) + encode(params.global_ranks));
}

std::string name_of_job(const std::string& job) {
  return job.empty() ? "a job with no identity" : "job " + quote(job);
}

}  // namespace

std::optional<GreetingDetails> Greeting::read_details() const {
  try {
    if (version.protocol == shm::kClientProtocol) return decode<GreetingDetails>(details);
  } catch (const StatusError&) {
    // Details that cannot be decoded count as absent.
  }
  return std::nullopt;
}

Bootstrap::Bootstrap(const JoinParams& params, Store& store)
    : me_(params), store_(store), claim_{Token::random(),     params.process,   params.job,
                                         members_of(params),  scope_of(params), params.size,
                                         params.global_rank()} {}

std::string Bootstrap::key(std::string_view leaf) const {
  return shared_key(claim_.scope == 0 ? std::string(leaf) : concat(claim_.scope, "/", leaf));
}

std::string Bootstrap::shared_key(std::string_view leaf) const {
  return concat("huddle/", me_.group, "/", leaf);
}

void Bootstrap::best_effort(const std::function<void()>& action) {
  try {
    action();
  } catch (const StatusError&) {
    // The outcome of the join does not depend on this action.
  }
}

void Bootstrap::remove_key(const std::string& name) {
  try {
    if (store_removes_) store_.remove(name);
  } catch (const StatusError&) {
    // Give up on removing keys, because each attempt at a silent server would take a long time.
    store_removes_ = false;
  }
}

void Bootstrap::post_objection(std::vector<Token> attempts, const StatusError& error) {
  best_effort([&] { store_.set(key("objection"), encode(Objection{attempts, error})); });
}

StatusError Bootstrap::blame_self(const StatusError& fault) const {
  if (fault.culprit != kNobody) return fault;
  return {fault.status, concat("rank ", me_.rank, ": ", fault.message), me_.rank};
}

StatusError Bootstrap::absence_error(const Absence& absent) const {
  const std::string who =
      list_ranks(absent.count, [&](std::size_t i) { return concat("rank ", absent.first.at(i)); });
  const char* verb = absent.count == 1 ? " has not joined" : " have not joined";
  StatusError error = timeout_error(me_.timeout_ms, who + verb, absent.first.at(0));
  if (me_.is_growing) error.status = HUDDLE_PENDING;
  return error;
}

StatusError Bootstrap::duplicate_rank_error(const Process& rival) const {
  return {HUDDLE_ERROR_MISMATCH,
          concat("rank ", me_.rank, " is claimed twice, by ", me_.process.describe(), " and by ",
                 rival.describe(), ". Either two processes have the same RANK, or two jobs share ",
                 "the store and need different values of HUDDLE_JOB"),
          me_.rank};
}

std::string Bootstrap::describe_difference(const Claim& other) const {
  if (other.job == claim_.job) {
    return concat(other.process.describe(), " asks for ", plain(other.members),
                  ", but this rank for ", claim_.members);
  }
  return concat(other.process.describe(), " is of ", name_of_job(other.job),
                ", but this rank is of ", name_of_job(claim_.job),
                ". Give each job its own store, or the ranks of one job the same HUDDLE_JOB");
}

std::optional<std::string> Bootstrap::check_other_root() {
  if (const auto rival = read<Beacon>(key("host"))) {
    const StatusError error = duplicate_rank_error(rival->root.process);
    post_objection({rival->root.attempt}, error);
    throw StatusError(error);
  }
  const auto other = read<Beacon>(shared_key("any-host"));
  if (!other || other->root.scope == claim_.scope) return std::nullopt;
  return describe_difference(other->root);
}

}  // namespace huddle::client::bootstrap
