// Rank 0's side of the rendezvous.
#include <algorithm>

#include "libclient/bootstrap/subtree.h"

namespace huddle::client::bootstrap {
namespace {

class Root : Bootstrap {
 public:
  Root(const JoinParams& params, Store& store, LocalDaemon* daemon,
       const std::optional<StatusError>& fault)
      : Bootstrap(params, store), daemon_(daemon), peers_(static_cast<std::size_t>(params.size)) {
    if (fault) fault_ = blame_self(*fault);
    const shm::NodeInfo& node = daemon != nullptr ? daemon->node() : shm::NodeInfo();
    subtree_.set_invitation({round(), node.id}, node.network);
  }

  std::vector<std::uint64_t> run() {
    try {
      if (me_.size > 1) gather();
      if (fault_) throw StatusError(*fault_);
      post_roster(make_roster());
    } catch (const StatusError& error) {
      // A quota belongs to the user, so no rank is blamed for exceeding it.
      best_effort(
          [&] { answer_all(error.status == HUDDLE_ERROR_QUOTA ? error : blame_self(error)); });
      throw;
    }
    warning_.on_all_present();
    answer_all(RosterReady{});
    // After a failure the roster stays: it leads a slow rank to its daemon, which has the cause.
    daemon_->await_everyone([this] {
      check_for_objection();
      if (fault_) throw StatusError(*fault_);
    });
    if (me_.size > 1) remove_key(key("roster"));
    if (me_.has_relays()) remove_key(key("verdict"));
    return process_ids();
  }

 private:
  struct PeerState {
    /// The details of the last greeting that was read, if it had this protocol version.
    std::optional<GreetingDetails> details;
    std::optional<StatusError> withdrawal;
    /// That greeting was of this round.
    bool has_echoed = false;
  };

  const Token& round() const { return claim_.attempt; }
  PeerState& peer(int rank) { return peers_[static_cast<std::size_t>(rank)]; }

  std::vector<std::uint64_t> process_ids() const {
    std::vector<std::uint64_t> ids;
    ids.reserve(peers_.size());
    for (const PeerState& known : peers_) ids.push_back(known.details->claim.process.id());
    return ids;
  }

  bool may_be_of_another_run(const Process& process) const {
    return !me_.job_is_one_run && !me_.history.known_processes.contains(process.id());
  }

  void gather() {
    Time deadline = me_.deadline;
    for (Backoff backoff;; me_.check()) {
      bool has_progressed = poll_peers(/*recheck=*/false);
      if (absent_.empty() && !is_delaying_roster()) {
        // A rank that answered early may have withdrawn, restarted or been displaced since.
        has_progressed |= poll_peers(/*recheck=*/true);
        check_for_rival();
        if (absent_.empty() && !is_delaying_roster()) return;
      }
      if (!absent_.empty()) warning_.on_absent(daemon_, absent_, /*may_print=*/true);
      // Stay a moment, so that ranks that are about to arrive hear of the fault too.
      if (fault_) deadline = std::min(deadline, Clock::now() + std::chrono::seconds(1));
      if (has_progressed) backoff = new_backoff();
      if (!absent_.empty() && Clock::now() >= deadline) throw fault_.value_or(explain_absence());
      backoff.pause(
          std::min({absent_.empty() ? kNever : deadline, subtree_.next_poll(), next_beacon_}));
    }
  }

  bool is_delaying_roster() const { return !fault_ && Clock::now() < roster_delayed_until_; }

  /// Leaves time for an objection, but not so much that the others time out.
  void delay_roster() {
    // This is long enough for a rival to read its key twice.
    Duration length = check_interval() * 5 / 2;
    if (me_.timeout_ms >= 0 && me_.timeout_ms < 4 * length / std::chrono::milliseconds(1)) {
      length = std::chrono::milliseconds(me_.timeout_ms / 4);
    }
    roster_delayed_until_ = std::min(Clock::now() + length, me_.deadline);
  }

  /// See Subtree::poll.
  bool poll_peers(bool recheck) {
    const bool has_changed = subtree_.poll(recheck);
    absent_ = subtree_.absent();
    return has_changed;
  }

  void write_beacons() {
    const Time began = Clock::now();
    check_for_rival();
    const std::string beacon =
        encode(Beacon{claim_, beacons_written_, absent_.empty() ? Absence() : Absence(absent_)});
    store_.set(key("host"), beacon);
    // These keys are shared with other jobs, whose files in a directory may not be ours to use.
    best_effort([&] {
      if (beacons_written_ != 0) check_for_other_jobs();
      store_.set(shared_key("any-host"), beacon);
    });
    ++beacons_written_;
    // With a slow store, write beacons less often, so that they take at most a fifth of the time.
    const Time now = Clock::now();
    next_beacon_ = now + std::max<Duration>(kBeaconInterval, 4 * (now - began));
  }

  void check_for_rival() {
    const auto beacon = read<Beacon>(key("host"));
    if (beacon && beacon->root.attempt != round()) {
      if (beacons_written_ == 0) {
        // The beacon may be stale. If it is not, its writer will see this rank's beacon and object.
        if (!beacon->root.process.is(me_.process)) delay_roster();
      } else if (!fault_) {
        check_for_objection();
        if (!fault_) fault_ = duplicate_rank_error(beacon->root.process);
        post_objection({round(), beacon->root.attempt}, *fault_);
      }
    }
    if (beacons_written_ != 0) check_for_objection();
  }

  void check_for_objection() {
    if (fault_) return;
    const auto objection = read<Objection>(key("objection"));
    const auto takes_part = [&](const Token& attempt) {
      return attempt == round() || std::ranges::any_of(peers_, [&](const PeerState& it) {
               return it.has_echoed && it.details && it.details->claim.attempt == attempt;
             });
    };
    if (objection && std::ranges::any_of(objection->attempts, takes_part)) {
      fault_ = objection->error;
    }
  }

  void check_for_other_jobs() {
    const auto beacon = read<Beacon>(shared_key("any-host"));
    if (beacon && beacon->root.scope != claim_.scope) other_group_ = beacon->root;
    const auto notice = read<OtherGroupNotice>(shared_key("bystander"));
    if (!notice || notice->round != round()) return;
    other_group_ = notice->claim;
    remove_key(shared_key("bystander"));
    if (fault_ || other_group_->job != claim_.job) return;
    for (int rank = 1; rank < me_.size; ++rank) {
      if (me_.global_rank_of(rank) != other_group_->global_rank || peer(rank).has_echoed) continue;
      fault_.emplace(HUDDLE_ERROR_MISMATCH,
                     concat("rank ", rank, " (", other_group_->process.describe(), ") asks for ",
                            plain(other_group_->members), ", but rank 0 for ", claim_.members),
                     rank);
      if (notice->reply_key.starts_with(shared_key(""))) {
        store_.set(notice->reply_key, encode(Answer(*fault_)));
      }
    }
  }

  void on_greeting(int rank, const Greeting& greeting) {
    PeerState& known = peer(rank);
    known.has_echoed = greeting.round == round();
    record_greeting(known, greeting);
    if (known.has_echoed && !fault_) fault_ = find_fault(rank, greeting);
    subtree_.spans_machines = spans_machines_ && !fault_;
  }

  void record_greeting(PeerState& known, const Greeting& greeting) {
    std::optional<GreetingDetails> details = greeting.read_details();
    known.withdrawal = greeting.withdrawal;
    if (details && (!known.details || known.details->claim.attempt != details->claim.attempt)) {
      const Process& process = details->claim.process;
      if ((may_be_of_another_run(process) && process.origin != me_.process.origin) ||
          details->has_displaced_another ||
          (known.details && !known.details->claim.process.is(process))) {
        delay_roster();
      }
    }
    // Only a greeting that echoes the round is surely fresh. A stale one must not make daemons open
    // ports.
    if (details && daemon_ != nullptr && greeting.round == round() && !greeting.withdrawal) {
      spans_machines_ |= details->node.network != daemon_->node().network;
    }
    known.details = std::move(details);
  }

  std::optional<StatusError> find_fault(int rank, const Greeting& greeting) {
    const auto mismatch = [&](const auto&... parts) {
      return StatusError(HUDDLE_ERROR_MISMATCH, concat("rank ", rank, parts...), rank);
    };
    if (!peer(rank).details) {
      return StatusError(HUDDLE_ERROR_VERSION,
                         concat("rank ", rank, " has libhuddle ", greeting.version.release,
                                " (protocol ", greeting.version.protocol, "), but rank 0 has ",
                                shm::kRelease, " (protocol ", shm::kClientProtocol, ")"),
                         rank);
    }
    if (greeting.withdrawal) return greeting.withdrawal;
    const GreetingDetails& theirs = *peer(rank).details;
    if (theirs.flags != me_.flags) {
      return mismatch(" passed flags ", theirs.flags, ", but rank 0 passed ", me_.flags);
    }
    if (theirs.claim.size != me_.size) {
      return mismatch(" has group size ", theirs.claim.size, ", but rank 0 has ", me_.size);
    }
    if (me_.knows_its_members && theirs.knows_its_members &&
        may_be_of_another_run(theirs.claim.process)) {
      return mismatch(" (", theirs.claim.process.describe(),
                      ") has joined another world than rank 0 (", me_.process.describe(),
                      "). Two jobs share the store, and need different values of HUDDLE_JOB");
    }
    // Compare uids only within a machine, as machines may number one user differently. Ranks that
    // share a daemon need no check here, because the daemon refuses a group of two users.
    if (me_.job.empty() && theirs.claim.process.boot == me_.process.boot &&
        theirs.user != daemon_->user() && theirs.node.id != daemon_->node().id) {
      return mismatch(" (", theirs.claim.process.describe(), ") runs as user ", theirs.user,
                      ", but rank 0 on the same machine runs as user ", daemon_->user(),
                      ". If they are of one job, give them the same HUDDLE_JOB");
    }
    return std::nullopt;
  }

  StatusError explain_absence() {
    StatusError error = absence_error(Absence(absent_));
    if (const auto& withdrawal = peer(absent_.front()).withdrawal) {
      error.message += ". Its last attempt failed: " + withdrawal->message;
    } else if (other_group_) {
      error.message += ". At the same store, " + describe_difference(*other_group_);
    }
    return error;
  }

  shm::Roster make_roster() {
    shm::Roster roster{.secret = Token::random(),
                       .name = me_.shown_name(),
                       .flags = me_.flags,
                       .rules = daemon_->node().rules,
                       .weight = me_.weight,
                       .rendezvous_id = me_.rendezvous_id,
                       .global_ranks = me_.global_ranks,
                       .round = round(),
                       .job = me_.new_job};
    peer(0).details = {claim_, daemon_->node(), me_.flags, daemon_->user(), me_.encryption};
    for (const PeerState& known : peers_) {
      roster.add(known.details->node, known.details->claim.process.pid, known.details->user);
    }
    if (roster.job.id == 0) roster.job.id = fingerprint(round().hex());
    roster.process_ids = process_ids();
    me_.history.jobs.adopt(roster, roster.process_ids, me_.latitude);
    if (roster.nodes.size() == 1) return roster;

    for (int rank = 0; rank < me_.size; ++rank) check_encryption(roster, rank);
    daemon_->listen(spans_machines_);
    roster.nodes.front() = std::make_shared<const shm::NodeInfo>(daemon_->node());
    return roster;
  }

  void check_encryption(const shm::Roster& roster, int rank) {
    const GreetingDetails& about = *peer(rank).details;
    const auto refuse = [&](const std::string& request, const char* advice) {
      return roster.blame(
          {shm::Rank{rank}}, HUDDLE_ERROR_MISMATCH,
          concat(request, ", but its daemon has ", about.node.describe_key(), advice));
    };
    const auto& [key, needs_some_key] = about.encryption;
    if (!key.empty() && key != about.node.cluster.hex()) {
      throw refuse("has a HUDDLE_CONFIG that names the cluster key " + key.substr(0, 8),
                   ". Start that daemon with the key, or unset HUDDLE_SOCKET");
    }
    if (needs_some_key && about.node.cluster == Token()) {
      throw refuse("asks for encryption with GLOO_DEVICE_TRANSPORT=TCP_TLS",
                   ". Name a configuration with a cluster_key in HUDDLE_CONFIG");
    }
  }

  void post_roster(shm::Roster roster) {
    // Attach first, so that this daemon knows the group before any other daemon mentions it.
    std::vector<Token> encrypted = daemon_->attach_first(roster);
    if (me_.size == 1) return;
    roster.secret = {};
    store_.set(key("roster"), encode(PostedRoster{std::move(roster), std::move(encrypted)}));
  }

  void answer_all(const Answer& answer) {
    // Remove the beacons first. Once the answers are out, another process may be rank 0 of the next
    // join.
    if (beacons_written_ != 0) {
      remove_key(key("host"));
      best_effort([&] { store_.remove(shared_key("any-host")); });
    }
    if (me_.has_relays()) store_.set(key("verdict"), encode(Verdict{round(), answer}));
    subtree_.answer_all(answer);
  }

  /// Null only if `fault_` is set.
  LocalDaemon* const daemon_;
  std::vector<PeerState> peers_;
  Subtree subtree_{*this,
                   {[this] {
                      if (Clock::now() >= next_beacon_) write_beacons();
                    },
                    [this](int rank, const Greeting& greeting) { on_greeting(rank, greeting); }}};
  /// As of the last poll.
  std::vector<int> absent_;
  std::optional<StatusError> fault_;
  /// A process that was seen at the store, but has another job or asked for other members.
  std::optional<Claim> other_group_;
  bool spans_machines_ = false;
  std::uint64_t beacons_written_ = 0;
  Time next_beacon_;
  Time roster_delayed_until_;
};

}  // namespace

std::vector<std::uint64_t> run_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                    const std::optional<StatusError>& fault) {
  return Root(params, store, daemon, fault).run();
}

}  // namespace huddle::client::bootstrap
