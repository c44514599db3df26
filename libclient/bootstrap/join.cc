#include "libclient/bootstrap/join.h"

#include <algorithm>

#include "libclient/bootstrap/attach.h"
#include "libclient/bootstrap/join_params.h"
#include "libclient/connection/discovery.h"
#include "libclient/process/environment.h"
#include "libclient/stores/hosting.h"

namespace huddle::client {
namespace {

/// The timeout for a request to the daemon that does not depend on other ranks.
constexpr std::chrono::seconds kDaemonTimeout{30};

/// This process's history, guarded by fork_mutex(). A forked child starts with an empty one. It is
/// never destroyed, since a thread may still be joining while the process exits.
History& history() {
  static auto& by_fork_depth = *new std::pair<unsigned, History>();
  if (by_fork_depth.first != fork_depth()) by_fork_depth = {fork_depth(), {}};
  return by_fork_depth.second;
}

/// What a join needs beyond its rendezvous.
struct Join : JoinParams {
  GroupOptions options;
  /// `options` holds this too. It is filled in once the join has succeeded.
  std::shared_ptr<JobMembership> job_membership = std::make_shared<JobMembership>();
  /// See connect_to_private_daemon.
  std::string rendezvous;
};

void add_to_history(const Join& joined, const shm::Roster& roster,
                    const std::vector<std::uint64_t>& process_ids) {
  const std::lock_guard lock(fork_mutex());
  History& own = history();
  if (!own.is_subgroup(joined.size, joined.global_ranks))
    own.worlds.insert({joined.size, joined.rank});
  own.known_processes.insert(process_ids.begin(), process_ids.end());
  own.jobs.add(joined.job_membership, roster, process_ids);
}

class ConnectedDaemon final : public LocalDaemon {
 public:
  ConnectedDaemon(const Join& params, std::shared_ptr<Connection> connection)
      : me_(params), connection_(std::move(connection)) {}

  const shm::NodeInfo& node() const override { return connection_->node(); }
  std::uint32_t user() const override { return connection_->user(); }

  void listen(bool spans_machines) override {
    connection_->request_welcome(shm::Listen{named_interfaces(), spans_machines,
                                             named_transport().value_or(TransportChoice::kAuto)},
                                 Clock::now() + kDaemonTimeout);
  }

  std::vector<Token> attach_first(shm::Roster roster) override {
    shm::Attach request{std::move(roster), shm::Rank{0}, me_.timeout_ms};
    request.wants_encrypted_secrets = me_.size > 1;
    return send(std::move(request)).encrypted_secrets;
  }

  std::optional<shm::Roster> find_roster(const Token& round, Duration patience) override {
    connection_->send(shm::FindRoster{
        round, static_cast<std::uint32_t>(patience / std::chrono::milliseconds(1))});
    if (!connection_->expect<shm::FoundRoster>(Clock::now() + patience + kDaemonTimeout).is_here) {
      return std::nullopt;
    }
    return decode<shm::Roster>(shm::Mapping(connection_->take_descriptor()).text());
  }

  void attach(shm::Roster roster, const std::optional<Token>& encrypted_secret) override {
    shm::Attach request{std::move(roster), shm::Rank{me_.rank}, me_.timeout_ms, encrypted_secret};
    if (!encrypted_secret) request.round = request.roster.round;
    send(std::move(request));
  }

  void await_everyone(const std::function<void()>& check) override {
    group = std::move(*pending_attach_).await_everyone(me_.options, check);
  }

  void report_wait(const shm::WaitingToJoin& wait) override { connection_->send(wait); }
  std::optional<shm::Warning> take_warning() override { return connection_->take_warning(); }

  /// Tells the daemon why the join has failed.
  void leave(const StatusError& error) const {
    if (has_attached_) {
      return connection_->leave(
          error.culprit != kNobody ? error
                                   : StatusError(error.status, "could not join: " + error.message));
    }
    StatusError own = shm::with_global_ranks(
        error.about("joining group " + quote(me_.shown_name())), me_.global_ranks);
    const bool is_member = error.culprit >= 0 && error.culprit < me_.size;
    own.culprit = is_member ? me_.global_rank_of(error.culprit) : kNobody;
    connection_->leave(std::move(own));
  }

  std::shared_ptr<Group> group;

 private:
  const shm::Attached& send(shm::Attach request) {
    request.peer_timeout_ms = me_.options.peer_timeout_ms;
    has_attached_ = true;
    return pending_attach_.emplace(connection_, std::move(request)).answer();
  }

  const Join& me_;
  const std::shared_ptr<Connection> connection_;
  std::optional<PendingAttach> pending_attach_;
  bool has_attached_ = false;
};

std::shared_ptr<Group> join_at(Join params, Store& store) {
  Discovery found;
  try {
    found = connect_to_daemon(params.rendezvous, params.deadline);
  } catch (const StatusError& error) {
    withdraw(params, store, error);
    throw;
  }
  params.encryption = {found.wanted_key, wants_encryption()};
  ConnectedDaemon daemon(params, found.connection);
  try {
    const std::vector<std::uint64_t> process_ids = rendezvous(params, store, daemon);
    add_to_history(params, daemon.group->roster(), process_ids);
  } catch (const StatusError& error) {
    daemon.leave(error);
    throw;
  }
  return std::move(daemon.group);
}

std::shared_ptr<TcpServer> host_store_for(const JoinParams& params, const StoreUrl& url) {
  std::optional<std::string> other_job;
  bool may_be_a_store = true;
  const auto while_busy = [&] {
    std::shared_ptr<Store> store;
    try {
      if (may_be_a_store) store = open_store(url, Time(), params.timeout_ms);
      if (store) other_job = check_other_root(params, *store);
    } catch (const StatusError& error) {
      if (error.status == HUDDLE_ERROR_MISMATCH) throw;
      may_be_a_store = store != nullptr;
    }
  };
  try {
    return host_store(url, {is_on_one_machine(params.size), while_busy});
  } catch (const StatusError& error) {
    if (!other_job || error.status != HUDDLE_ERROR_STORE) throw;
    throw StatusError(
        HUDDLE_ERROR_MISMATCH,
        concat("another group of that name is meeting at ", url.text(), ": ", *other_job), 0);
  }
}

/// The store stops on return. After a success every rank has attached, so none needs it any more.
std::shared_ptr<Group> join_hosting_the_store(const Join& params, const StoreUrl& url) {
  const auto server = host_store_for(params, url);
  try {
    return join_at(params, *server);
  } catch (const StatusError&) {
    // Keep serving for a moment, so that the other ranks can read the error.
    server->linger();
    throw;
  }
}

std::shared_ptr<Group> join_at_roots_store(const Join& params, const StoreUrl& url) {
  // Set once rank 0 has answered, and its server has then hung up.
  std::optional<StatusError> loss_of_root;
  for (;;) {
    std::shared_ptr<Store> store;
    try {
      const Time limit = loss_of_root ? Clock::now() + kTimeToRestart : kNever;
      store = open_store(url, std::min(params.deadline, limit), params.timeout_ms, params.check);
    } catch (const StatusError& error) {
      if (error.status != HUDDLE_ERROR_TIMEOUT) throw;
      throw loss_of_root.value_or(
          StatusError(error.status, error.message + ", which rank 0 should host", 0));
    }
    try {
      return join_at(params, *store);
    } catch (const StoreLost& loss) {
      // Either that server belonged to an earlier join, or rank 0 has died and may be restarted. A
      // rank finishes with the store before it attaches, so it is safe to start over.
      loss_of_root.reset();
      if (loss.was_invited && !loss.is_silence) {
        loss_of_root.emplace(HUDDLE_ERROR_RANK_LOST,
                             "rank 0 was lost in the middle of the join: " + loss.message, 0);
      }
      if (Clock::now() < params.deadline) continue;
      throw timeout_error(params.timeout_ms, "rank 0 has not joined: " + loss.message, 0);
    }
  }
}

std::shared_ptr<Group> open_store_and_join(Join& params, const huddle_join_options& options,
                                           Store* store) {
  const auto note_rendezvous_id = [&](const std::string& address) {
    params.rendezvous_id =
        fingerprint(concat(params.job, " ", params.job_is_one_run ? 0 : params.process.origin, " ",
                           address, " ", params.group));
    // If a job has no world, only its identity and its store tie its groups together.
    if (options.members != nullptr)
      params.new_job.id = fingerprint(concat(params.job, " ", address));
    // The ranks of one job may start with different groups.
    params.rendezvous = concat(address, " ", params.job_is_one_run ? "" : params.group);
  };
  if (store != nullptr) {
    note_rendezvous_id(store->address());
    return join_at(params, *store);
  }
  const auto url =
      StoreUrl::parse(options.store_url != nullptr ? options.store_url : default_store_url());
  note_rendezvous_id(url.text());
  // open_store refuses port 0, which no other rank could find.
  if (url.scheme != StoreUrl::Scheme::kTcp || url.port == 0) {
    return join_at(params, *open_store(url, params.deadline, params.timeout_ms));
  }
  return params.rank == 0 ? join_hosting_the_store(params, url) : join_at_roots_store(params, url);
}

/// A newcomer outlasts the tries of a group to grow that time out. See JoinParams::is_growing.
std::shared_ptr<Group> join_at_any_try(Join& params, const huddle_join_options& options,
                                       Store* store) {
  // A store that rank 0 hosts stops only once every rank has disconnected.
  constexpr std::chrono::milliseconds kPause{400};
  for (;; std::this_thread::sleep_for(kPause)) {
    try {
      return open_store_and_join(params, options, store);
    } catch (StatusError& error) {
      if (error.status != HUDDLE_PENDING) throw;
      error.status = HUDDLE_ERROR_TIMEOUT;
      if (params.is_growing || Clock::now() + kPause >= params.deadline) throw;
    }
  }
}

/// Asks the daemon whether another process already holds this rank. A finished join leaves nothing
/// in the store, so a duplicate that comes late just times out, and only its daemon knows why.
std::optional<StatusError> find_earlier_claim(const Join& me) {
  try {
    const auto daemon =
        connect_to_daemon(me.rendezvous, Clock::now(), /*may_start=*/false).connection;
    if (!daemon) return std::nullopt;
    daemon->send(shm::FindRank{me.rendezvous_id, me.size, shm::Rank{me.rank}, me.global_rank()});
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

GroupOptions group_options(const Join& params, const huddle_join_options& given,
                           const JoinPurpose& purpose) {
  const auto text = [](const char* it) { return it != nullptr ? it : ""; };
  return {.timeout_ms = purpose.call_timeout_ms != 0 ? purpose.call_timeout_ms : params.timeout_ms,
          .uses_lane = lane_is_on(),
          .peer_timeout_ms = peer_timeout_ms(),
          .origin = {params.rank, params.size, params.global_ranks, text(given.store_url),
                     text(given.job), params.group},
          .job_membership = params.job_membership};
}

std::string name_of(const huddle_join_options& options) {
  return options.name != nullptr ? options.name : "world";
}

std::string label_of(const huddle_join_options& options) {
  return options.label != nullptr ? std::string(options.label).substr(0, shm::kMaxNameBytes) : "";
}

}  // namespace

std::string describe_join(const huddle_join_options& options) {
  const std::string label = label_of(options);
  return "joining group " +
         quote(label.empty() ? name_of(options).substr(0, shm::kMaxNameBytes) : label);
}

std::shared_ptr<Group> join(const huddle_join_options& options, Store* store,
                            const JoinPurpose& purpose) {
  Join params{{.group = name_of(options),
               .label = label_of(options),
               .check = purpose.check,
               .is_growing = purpose.is_growing}};
  try {
    {
      const std::lock_guard lock(fork_mutex());
      params.history = history();
    }
    fill_join_params(params, options);
    params.options = group_options(params, options, purpose);
    return join_at_any_try(params, options, store);
  } catch (const StatusError& error) {
    const auto better =
        error.status == HUDDLE_ERROR_TIMEOUT ? find_earlier_claim(params) : std::nullopt;
    throw shm::with_global_ranks(
        better.value_or(error).about(purpose.subject.empty() ? describe_join(options)
                                                             : purpose.subject),
        params.global_ranks);
  }
}

}  // namespace huddle::client
