#include "libclient/bootstrap/join.h"

#include <algorithm>

#include "libclient/bootstrap/attach.h"
#include "libclient/bootstrap/join_params.h"
#include "libclient/connection/discovery.h"
#include "libclient/process/environment.h"
#include "libclient/stores/hosting.h"

namespace huddle::client {
namespace {

/// How long a daemon may take over something that waits for no other rank.
constexpr std::chrono::seconds kDaemonPatience{30};

/// This process's, which fork_mutex() guards. A forked child starts afresh. It is never destroyed,
/// since a thread may still be joining while the process exits.
History& history() {
  static auto& by_fork_depth = *new std::pair<unsigned, History>();
  if (by_fork_depth.first != fork_depth()) by_fork_depth = {fork_depth(), {}};
  return by_fork_depth.second;
}

void remember(const JoinParams& joined, const std::vector<std::uint64_t>& process_ids) {
  const std::lock_guard lock(fork_mutex());
  History& own = history();
  if (!own.is_subgroup(joined.size, joined.global_ranks))
    own.worlds.insert({joined.size, joined.rank});
  own.acquaintances.insert(process_ids.begin(), process_ids.end());
}

class ConnectedDaemon final : public LocalDaemon {
 public:
  ConnectedDaemon(const JoinParams& applicant, std::shared_ptr<Connection> connection)
      : me_(applicant), connection_(std::move(connection)) {}

  const shm::NodeInfo& node() const override { return connection_->node(); }
  std::uint32_t user() const override { return connection_->user(); }

  void listen(bool spans_machines) override {
    connection_->introduce(shm::Listen{named_interfaces(), spans_machines},
                           Clock::now() + kDaemonPatience);
  }

  std::vector<Token> attach_first(shm::Roster roster) override {
    shm::Attach request{std::move(roster), shm::Rank{0}, me_.timeout_ms};
    request.wants_encrypted_secrets = me_.size > 1;
    return attachment_.emplace(connection_, std::move(request)).answer().encrypted_secrets;
  }

  void attach(shm::Roster roster, const Token& encrypted_secret) override {
    attachment_.emplace(connection_, shm::Attach{std::move(roster), shm::Rank{me_.rank},
                                                 me_.timeout_ms, encrypted_secret});
  }

  void await_everyone(const std::function<void()>& check) override {
    group = std::move(*attachment_).await_everyone({me_.timeout_ms, me_.uses_lane}, check);
  }

  std::shared_ptr<Group> group;

 private:
  const JoinParams& me_;
  const std::shared_ptr<Connection> connection_;
  std::optional<PendingAttach> attachment_;
};

std::shared_ptr<Group> meet(JoinParams applicant, Store& store) {
  Discovery found;
  try {
    found = connect_to_daemon(applicant.deadline);
  } catch (const StatusError& error) {
    withdraw(applicant, store, error);
    throw;
  }
  applicant.protection = {found.wanted_key, wants_encryption()};
  ConnectedDaemon daemon(applicant, found.connection);
  try {
    remember(applicant, rendezvous(applicant, store, daemon));
  } catch (const StatusError& error) {
    found.connection->leave(error.culprit != kNobody
                                ? error
                                : StatusError(error.status, "could not join: " + error.message));
    throw;
  }
  return std::move(daemon.group);
}

std::shared_ptr<TcpServer> host_for(const JoinParams& applicant, const StoreUrl& url) {
  std::optional<std::string> other_job;
  bool may_be_a_store = true;
  const auto while_busy = [&] {
    std::shared_ptr<Store> store;
    try {
      if (may_be_a_store) store = open_store(url, Time(), applicant.timeout_ms);
      if (store) other_job = confront_host(applicant, *store);
    } catch (const StatusError& error) {
      if (error.status == HUDDLE_ERROR_MISMATCH) throw;
      may_be_a_store = store != nullptr;
    }
  };
  try {
    return host_store(url, {is_on_one_machine(applicant.size), while_busy});
  } catch (const StatusError& error) {
    if (!other_job || error.status != HUDDLE_ERROR_STORE) throw;
    throw StatusError(
        HUDDLE_ERROR_MISMATCH,
        concat("another group of that name is meeting at ", url.text(), ": ", *other_job), 0);
  }
}

/// After a success every rank has attached, so none needs the store any more.
std::shared_ptr<Group> meet_as_host(const JoinParams& applicant, const StoreUrl& url) {
  const auto server = host_for(applicant, url);
  try {
    return meet(applicant, *server);
  } catch (const StatusError&) {
    // The others are still reading why.
    server->linger();
    throw;
  }
}

std::shared_ptr<Group> meet_at_rank_0(const JoinParams& applicant, const StoreUrl& url) {
  // Set once rank 0 has answered, and its server has then hung up.
  std::optional<StatusError> loss_of_host;
  for (;;) {
    std::shared_ptr<Store> store;
    try {
      const Time limit = loss_of_host ? Clock::now() + kTimeToRestart : kNever;
      store = open_store(url, std::min(applicant.deadline, limit), applicant.timeout_ms);
    } catch (const StatusError& error) {
      if (error.status != HUDDLE_ERROR_TIMEOUT) throw;
      throw loss_of_host.value_or(
          StatusError(error.status, error.message + ", which rank 0 should host", 0));
    }
    try {
      return meet(applicant, *store);
    } catch (const StoreLost& loss) {
      // That was the server of an earlier join, or rank 0 has died and may be started again. A rank
      // is done with the store before it attaches, so it can start over.
      loss_of_host.reset();
      if (loss.was_invited && !loss.is_silence) {
        loss_of_host.emplace(HUDDLE_ERROR_RANK_LOST,
                             "rank 0 was lost in the middle of the join: " + loss.message, 0);
      }
      if (Clock::now() < applicant.deadline) continue;
      throw timeout_error(applicant.timeout_ms, "rank 0 has not joined: " + loss.message, 0);
    }
  }
}

std::shared_ptr<Group> meet_at_store(JoinParams& applicant, const huddle_join_options& options,
                                     Store* store) {
  const auto note_rendezvous_id = [&](const std::string& address) {
    applicant.rendezvous_id = fingerprint(concat(
        applicant.job, " ", applicant.job_is_one_run ? 0 : applicant.process.origin, " ", address));
  };
  if (store != nullptr) {
    note_rendezvous_id(store->url());
    return meet(applicant, *store);
  }
  const auto url =
      StoreUrl::parse(options.store_url != nullptr ? options.store_url : default_store_url());
  note_rendezvous_id(url.text());
  // open_store refuses port 0, which no other rank could find.
  if (url.scheme != StoreUrl::Scheme::kTcp || url.port == 0) {
    return meet(applicant, *open_store(url, applicant.deadline, applicant.timeout_ms));
  }
  return applicant.rank == 0 ? meet_as_host(applicant, url) : meet_at_rank_0(applicant, url);
}

/// A join that has ended leaves nothing in the store. So a process that comes late for a rank that
/// another has taken finds nobody there, and only its daemon can tell it why.
std::optional<StatusError> find_earlier_claim(const JoinParams& me) {
  try {
    const auto daemon = connect_to_daemon(Clock::now(), /*may_start=*/false).connection;
    if (!daemon) return std::nullopt;
    daemon->send(
        shm::FindRank{me.rendezvous_id, me.group, me.size, shm::Rank{me.rank}, me.global_rank()});
    const auto found = daemon->expect<shm::FoundRank>(Clock::now() + std::chrono::seconds(1));
    if (found.pids.empty() || std::ranges::count(found.pids, getpid()) != 0) return std::nullopt;
    return timeout_error(
        me.timeout_ms,
        concat("rank ", me.rank, " is claimed twice: the group is running with pid ",
               found.pids.front(), " in this place. Two processes have the same RANK"),
        me.rank);
  } catch (const StatusError&) {
    return std::nullopt;
  }
}

std::string name_of(const huddle_join_options& options) {
  return options.name != nullptr ? options.name : "world";
}

}  // namespace

std::string describe_join(const huddle_join_options& options) {
  return "joining group " + quote(name_of(options).substr(0, shm::kMaxNameBytes));
}

std::shared_ptr<Group> join(const huddle_join_options& options, Store* store) {
  JoinParams applicant{.group = name_of(options)};
  try {
    {
      const std::lock_guard lock(fork_mutex());
      applicant.history = history();
    }
    complete(applicant, options);
    return meet_at_store(applicant, options, store);
  } catch (const StatusError& error) {
    const auto better =
        error.status == HUDDLE_ERROR_TIMEOUT ? find_earlier_claim(applicant) : std::nullopt;
    throw shm::with_global_ranks(better.value_or(error).about(describe_join(options)),
                                 applicant.global_ranks);
  }
}

}  // namespace huddle::client
