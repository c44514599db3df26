// The side of the rendezvous that every rank except rank 0 runs.
#include "libclient/bootstrap/subtree.h"

namespace huddle::client::bootstrap {
namespace {

using namespace std::chrono_literals;

/// How long a rank that cannot join waits for rank 0, in order to report its error.
constexpr auto kTimeToWithdraw = 2s;
/// How long a rank waits for its own rank 0 at a store where another job is joining.
constexpr auto kTimeForOwnRoot = 3s;
/// A beacon that does not change for this long is no longer being written.
constexpr auto kBeaconTimeout = 4 * kBeaconInterval;
constexpr auto kTimeForRoster = 30s;

/// Follows a beacon over several reads.
struct BeaconWatch {
  /// Records a read. Returns whether the same writer has updated the beacon since the last one.
  bool observe(const Beacon& beacon) {
    const bool is_alive =
        last && last->root.attempt == beacon.root.attempt && last->sequence != beacon.sequence;
    last = beacon;
    return is_alive;
  }

  std::optional<Beacon> last;
};

class NonRoot : Bootstrap {
 public:
  NonRoot(const JoinParams& params, Store& store, LocalDaemon* daemon,
          const std::optional<StatusError>& fault)
      : Bootstrap(params, store), daemon_(daemon) {
    if (!fault) return;
    withdrawal_ = blame_self(*fault);
    deadline_ = std::min(deadline_, Clock::now() + kTimeToWithdraw);
  }

  std::vector<std::uint64_t> run() {
    const std::optional<Greeting> old = read<Greeting>(greeting_key(me_.rank));
    if (const auto details = old && !old->withdrawal ? old->read_details() : std::nullopt) {
      has_displaced_another_ = !details->claim.process.is(me_.process);
    }
    try {
      if (has_relay()) old_verdict_ = read<Verdict>(key("verdict")).value_or(Verdict()).round;
      await_roster();
    } catch (StoreLost& loss) {
      loss.was_invited = round_.has_value();
      throw;
    } catch (const StatusError& error) {
      // The store may have failed because rank 0 died while hosting it, as it hosts PyTorch's.
      if (error.status != HUDDLE_ERROR_STORE || !root_process_ ||
          !root_process_->has_ended(/*wait=*/true))
        throw;
      throw root_death_error();
    }
    warning_.on_all_present();
    // An earlier process of this rank may have died with an answer waiting.
    if (old) remove_key(answer_key(old->nonce));
    std::vector<std::uint64_t> process_ids;
    try {
      process_ids = attach();
    } catch (const StatusError& error) {
      // This rank's daemon may not know the group and so cannot tell the others. Use the store.
      post_objection({*round_}, blame_self(error));
      throw;
    }
    daemon_->await_everyone([] {});
    return process_ids;
  }

 private:
  /// Whether its parent is another rank than rank 0.
  bool has_relay() const { return me_.parent_of(me_.rank) != 0; }

  void await_roster() {
    // This loops more than twice only if rank 0 restarts, or learns late that the group spans
    // machines.
    for (;;) {
      const std::string reply_key = answer_key(greet_anew());
      if (withdrawal_ && round_) throw StatusError(*withdrawal_);
      const Answer answer = await_answer(reply_key);
      // After a failure the greeting stays, so that ranks that time out can see who is absent.
      if (std::holds_alternative<RosterReady>(answer)) remove_key(greeting_key(me_.rank));
      remove_key(reply_key);
      if (std::holds_alternative<RosterReady>(answer) && round_) return pass_on(answer);
      if (const auto* refusal = std::get_if<StatusError>(&answer)) {
        best_effort([&] { pass_on(answer); });
        throw StatusError(*refusal);
      }
      if (const auto* multi_machine = std::get_if<MultiMachineInvitation>(&answer))
        accept(*multi_machine, true);
      if (const auto* plain = std::get_if<Invitation>(&answer)) accept(*plain, false);
    }
  }

  void accept(const Invitation& invitation, bool spans_machines) {
    if (round_ != invitation.round) root_process_.reset();
    round_ = invitation.round;
    root_ended_at_ = kNever;
    if (withdrawal_) return;
    subtree_.set_invitation(invitation, daemon_->node().network);
    subtree_.spans_machines = spans_machines;
    must_recheck_ = true;
    try {
      if (invitation.node != daemon_->node().id) daemon_->listen(spans_machines);
      listens_for_other_machines_ = spans_machines;
    } catch (const StatusError& error) {
      withdrawal_ = blame_self(error);
    }
  }

  void pass_on(const Answer& answer) {
    if (subtree_.empty()) return;
    if (const auto dropout =
            std::holds_alternative<RosterReady>(answer) ? subtree_.find_dropout() : std::nullopt) {
      post_objection({*round_}, *dropout);
    }
    subtree_.answer_all(answer);
    if (bundles_ != 0) remove_key(bundle_key(me_.rank));
  }

  Token greet_anew() {
    nonce_ = Token::random();
    post_greeting();
    backoff_ = new_backoff();
    return nonce_;
  }

  void post_greeting() {
    GreetingDetails details{.claim = claim_,
                            .flags = me_.flags,
                            .encryption = me_.encryption,
                            .listens_for_other_machines = listens_for_other_machines_,
                            .has_displaced_another = has_displaced_another_,
                            .knows_its_members = me_.knows_its_members,
                            .bundles = bundles_,
                            .pulse = pulse_};
    if (daemon_ != nullptr) {
      details.node = daemon_->node();
      details.user = daemon_->user();
    }
    Greeting greeting;
    greeting.nonce = nonce_;
    greeting.round = round_.value_or(Token());
    greeting.withdrawal = withdrawal_;
    greeting.details = encode(details);
    store_.set(greeting_key(me_.rank), encode(greeting));
  }

  /// Waits until `until` at most, and serves the ranks below this one meanwhile.
  std::optional<Answer> wait_for_answer(const std::string& reply_key, Time until) {
    for (;;) {
      const bool is_gathering = round_ && !subtree_.empty() && gather();
      if (const auto bytes =
              store_.wait_at_pace(reply_key, is_gathering ? Time() : until, backoff_)) {
        return decode<Answer>(*bytes);
      }
      if (Clock::now() >= until) return read_verdict();
      backoff_.pause(std::min(until, subtree_.next_poll()));
    }
  }

  /// Returns whether some rank below this one is absent. A bundle that lacks one is posted only
  /// once in each check interval.
  bool gather() {
    const bool recheck = std::exchange(must_recheck_, false);
    if (subtree_.poll(recheck)) {
      has_news_ = true;
      backoff_ = new_backoff();
    }
    const bool is_due = subtree_.is_complete() ? has_news_ : recheck && has_waited_;
    if (is_due && std::exchange(has_news_, false)) {
      store_.set(bundle_key(me_.rank), encode(subtree_.bundle()));
      ++bundles_;
    }
    if (is_due) {
      // Otherwise this could hide a rival's greeting.
      check_own_greeting();
      ++pulse_;
      post_greeting();
    }
    return !subtree_.is_complete();
  }

  /// Rank 0's answer, if this rank's parent has failed to pass it on.
  std::optional<Answer> read_verdict() {
    const auto verdict = has_relay() ? read<Verdict>(key("verdict")) : std::nullopt;
    if (!verdict || verdict->round == old_verdict_) return std::nullopt;
    const bool is_for_this_rank =
        round_ ? verdict->round == round_ : std::holds_alternative<StatusError>(verdict->answer);
    return is_for_this_rank ? std::optional(verdict->answer) : std::nullopt;
  }

  Answer await_answer(const std::string& reply_key) {
    while (Clock::now() < deadline_) {
      auto answer =
          wait_for_answer(reply_key, std::min(deadline_, Clock::now() + check_interval()));
      if (answer) return std::move(*answer);
      has_waited_ = must_recheck_ = true;
      run_check();
      check_own_greeting();
      // Rank 0 warns of the others, so just one rank is left to warn of it.
      warning_.on_absent(daemon_, {0}, /*may_print=*/me_.rank == 1 && !round_);
      if (!watch_root() && !round_) check_for_other_jobs(reply_key);
    }
    if (withdrawal_) throw StatusError(*withdrawal_);
    // Blame the absent ranks only if rank 0 is alive: those that came after it died could not
    // answer.
    const bool may_be_alive = round_ || (has_relay() && own_beacon_.last && !likely_cause_);
    for (const Time limit = Clock::now() + kBeaconTimeout; may_be_alive && Clock::now() < limit;) {
      if (watch_root()) give_up(absence_error(own_beacon_.last->absent));
      auto answer = wait_for_answer(reply_key, Clock::now() + check_interval() / 8);
      if (answer) return std::move(*answer);
    }
    if (!round_) {
      remove_key(greeting_key(me_.rank));
      throw likely_cause_.value_or(absence_error({}));
    }
    give_up(timeout_error(me_.timeout_ms,
                          describe_root() + " stopped answering in the middle of the join", 0));
  }

  void run_check() {
    try {
      me_.check();
    } catch (const StatusError& error) {
      give_up(blame_self(error));
    }
  }

  void check_own_greeting() {
    const auto found = read<Greeting>(greeting_key(me_.rank));
    if (!found) {
      throw StatusError(
          HUDDLE_ERROR_MISMATCH,
          concat("rank ", me_.rank, " is claimed twice, and another process has taken the ",
                 "place of ", me_.process.describe(),
                 ". Either two processes have the same RANK, or the store has lost a key"),
          me_.rank);
    }
    const auto theirs = found->read_details();
    if (!theirs || theirs->claim.attempt == claim_.attempt) return;
    const StatusError error = duplicate_rank_error(theirs->claim.process);
    post_objection({claim_.attempt, theirs->claim.attempt}, error);
    // This posts the greeting again, so the rival finds it in place of its own and fails too.
    give_up(error);
  }

  /// Returns whether rank 0 has updated its beacon since the last call. Throws if rank 0 has died.
  bool watch_root() {
    if (root_process_ && root_ended_at_ == kNever && root_process_->has_ended())
      root_ended_at_ = Clock::now();
    if (root_ended_at_ < Clock::now() - kTimeToRestart) give_up(root_death_error());
    const auto beacon = read<Beacon>(key("host"));
    if (!beacon) return false;
    if (!root_process_ && beacon->root.attempt == round_)
      root_process_.emplace(beacon->root.process);
    if (!own_beacon_.observe(*beacon)) return false;
    // Rank 0 will never look for this rank. Keep waiting, as it may next join a larger group of the
    // same name.
    if (beacon->root.size <= me_.rank) {
      likely_cause_.emplace(HUDDLE_ERROR_MISMATCH,
                            concat("rank ", me_.rank, " has group size ", me_.size,
                                   ", but rank 0 has ", beacon->root.size),
                            me_.rank);
    }
    return true;
  }

  void check_for_other_jobs(const std::string& reply_key) {
    std::optional<Beacon> beacon;
    best_effort([&] { beacon = read<Beacon>(shared_key("any-host")); });
    if (!beacon || beacon->root.scope == claim_.scope || !other_beacon_.observe(*beacon)) return;
    likely_cause_.emplace(
        HUDDLE_ERROR_MISMATCH,
        "another group of that name is meeting at the store: " + describe_difference(beacon->root),
        me_.rank);
    if (Clock::now() < std::min(began_ + kTimeForOwnRoot, deadline_ - 2 * kBeaconInterval)) return;
    best_effort([&] {
      store_.set(shared_key("bystander"),
                 encode(OtherGroupNotice{beacon->root.attempt, claim_, reply_key}));
    });
    // If the job is the same, keep waiting: only that rank 0 knows whether the two groups conflict.
    if (beacon->root.job != claim_.job) give_up(*likely_cause_);
  }

  std::string describe_root() const {
    const auto& beacon = own_beacon_.last;
    return beacon ? concat("rank 0 (", beacon->root.process.describe(), ")") : "rank 0";
  }

  StatusError root_death_error() const {
    return {HUDDLE_ERROR_RANK_LOST, describe_root() + " died", 0};
  }

  [[noreturn]] void give_up(StatusError reason) {
    withdrawal_ = reason;
    best_effort([&] { greet_anew(); });
    throw StatusError(std::move(reason));
  }

  std::vector<std::uint64_t> attach() {
    PostedRoster posted;
    std::optional<shm::Roster> from_daemon;
    if (me_.has_relays()) from_daemon = daemon_->find_roster(*round_, 5 * check_interval());
    if (!from_daemon) {
      const auto bytes = store_.wait_get(key("roster"), Clock::now() + kTimeForRoster);
      if (!bytes) throw StatusError(HUDDLE_ERROR_STORE, "the roster has vanished from the store");
      posted = decode<PostedRoster>(*bytes);
    }
    shm::Roster& roster = from_daemon ? *from_daemon : posted.roster;
    const auto rank = static_cast<std::size_t>(me_.rank);
    if (roster.round != round_ || roster.ranks.size() != static_cast<std::size_t>(me_.size) ||
        roster.process_ids.size() != roster.ranks.size() ||
        (!from_daemon && index(roster.ranks[rank].node) >= posted.encrypted_secrets.size())) {
      throw StatusError(
          HUDDLE_ERROR_MISMATCH,
          "the roster in the store is of another join. Two jobs share the store, and need "
          "different values of HUDDLE_JOB");
    }
    if (roster.process_ids[rank] != me_.process.id()) throw restart_error(me_.rank);
    std::optional<Token> secret;
    if (!from_daemon) secret = posted.encrypted_secrets[index(roster.ranks[rank].node)];
    std::vector<std::uint64_t> process_ids = roster.process_ids;
    daemon_->attach(std::move(roster), secret);
    return process_ids;
  }

  /// Null only if `withdrawal_` is set.
  LocalDaemon* const daemon_;
  const Time began_ = Clock::now();
  Time deadline_ = me_.deadline;
  std::optional<StatusError> withdrawal_;
  /// The error to report if the join times out before any invitation has come.
  std::optional<StatusError> likely_cause_;
  std::optional<Token> round_;
  Token nonce_;
  Backoff backoff_;
  /// The round whose verdict was in the store when this rank came.
  Token old_verdict_;
  Subtree subtree_{*this, {}};
  std::uint32_t bundles_ = 0;
  std::uint32_t pulse_ = 0;
  /// Something below this rank has changed since its last bundle.
  bool has_news_ = false;
  bool must_recheck_ = false;
  /// A check interval has passed.
  bool has_waited_ = false;
  bool has_displaced_another_ = false;
  bool listens_for_other_machines_ = false;

  BeaconWatch own_beacon_;
  BeaconWatch other_beacon_;
  /// Watches the process that sent the invitation. `root_ended_at_` is when it was found dead.
  std::optional<ProcessWatch> root_process_;
  Time root_ended_at_ = kNever;
};

}  // namespace

std::vector<std::uint64_t> run_non_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                        const std::optional<StatusError>& fault) {
  return NonRoot(params, store, daemon, fault).run();
}

}  // namespace huddle::client::bootstrap
