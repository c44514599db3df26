// Rank 0's part in a rendezvous.
#include <algorithm>

#include "libclient/bootstrap/bootstrap.h"

namespace huddle::client::meeting {
namespace {

/// Long enough for a rival to look around twice.
constexpr std::chrono::milliseconds kTimeToObject{1000};

class Host : Meeting {
 public:
  Host(const JoinParams& applicant, Store& store, LocalDaemon* daemon,
       const std::optional<StatusError>& fault)
      : Meeting(applicant, store),
        daemon_(daemon),
        guests_(static_cast<std::size_t>(applicant.size)) {
    if (fault) fault_ = as_mine(*fault);
  }

  std::vector<std::uint64_t> run() {
    try {
      if (me_.size > 1) gather();
      if (fault_) throw StatusError(*fault_);
      post_roster(make_roster());
    } catch (const StatusError& error) {
      // A quota is the user's, and no rank's fault.
      try_to([&] { dismiss(error.status == HUDDLE_ERROR_QUOTA ? error : as_mine(error)); });
      throw;
    }
    dismiss(RosterIsOut{});
    // After a failure the roster stays: it leads a slow rank to its daemon, which has the cause.
    daemon_->await_everyone([this] {
      look_for_objection();
      if (fault_) throw StatusError(*fault_);
    });
    if (me_.size > 1) discard(key("roster"));
    return process_ids();
  }

 private:
  struct Guest {
    /// The nonce of the last greeting that was given an invitation.
    std::optional<Token> invited;
    /// Of the last greeting that was read, if that was of this protocol.
    std::optional<Details> details;
    std::optional<StatusError> withdrawal;
    /// The nonce of the greeting that answered the invitation.
    std::optional<Token> present;
  };

  const Token& round() const { return claim_.attempt; }
  Guest& guest(int rank) { return guests_[static_cast<std::size_t>(rank)]; }

  std::vector<std::uint64_t> process_ids() const {
    std::vector<std::uint64_t> ids;
    ids.reserve(guests_.size());
    for (const Guest& known : guests_) ids.push_back(known.details->claim.process.id());
    return ids;
  }

  bool may_be_of_another_run(const Process& process) const {
    return !me_.job_is_one_run && !me_.history.acquaintances.contains(process.id());
  }

  void gather() {
    Time deadline = me_.deadline;
    for (Backoff backoff;;) {
      std::vector<int> absent = sweep(/*recheck=*/false);
      if (absent.empty() && !is_holding()) {
        // A rank that answered early may have withdrawn, restarted or been displaced since.
        absent = sweep(/*recheck=*/true);
        look_for_rivals();
        if (absent.empty() && !is_holding()) return;
      }
      // Stay a moment, so that ranks that are about to arrive hear of the fault too.
      if (fault_) deadline = std::min(deadline, Clock::now() + std::chrono::seconds(1));
      if (std::exchange(news_, false)) backoff = {};
      if (!backoff.pause(absent.empty() ? kNever : deadline)) {
        throw fault_.value_or(explain_absence(absent));
      }
    }
  }

  bool is_holding() const { return !fault_ && Clock::now() < held_until_; }

  /// Leaves time for an objection, but not so much that the others time out.
  void hold() {
    Duration length = kTimeToObject;
    if (me_.timeout_ms >= 0 && me_.timeout_ms < 4 * kTimeToObject.count()) {
      length = std::chrono::milliseconds(me_.timeout_ms / 4);
    }
    held_until_ = std::min(Clock::now() + length, me_.deadline);
  }

  /// Returns the ranks that have not echoed this round.
  std::vector<int> sweep(bool recheck) {
    std::vector<int> absent;
    for (int rank = 1; rank < me_.size; ++rank) {
      if (Clock::now() >= next_beat_) beat();
      if (recheck || !guest(rank).present) look_for(rank);
      if (!guest(rank).present) absent.push_back(rank);
    }
    return absent;
  }

  void beat() {
    const Time began = Clock::now();
    look_for_rivals();
    const std::string beacon = encode(Beacon{claim_, beats_});
    store_.set(key("host"), beacon);
    // These keys are shared with other jobs, whose files in a directory may not be ours to use.
    try_to([&] {
      if (beats_ != 0) look_for_other_jobs();
      store_.set(shared_key("any-host"), beacon);
    });
    ++beats_;
    // A slow store must still have most of its time for the round itself.
    const Time now = Clock::now();
    next_beat_ = now + std::max<Duration>(kBeat, 4 * (now - began));
  }

  void look_for_rivals() {
    const auto beacon = read<Beacon>(key("host"));
    if (beacon && beacon->host.attempt != round()) {
      if (beats_ == 0) {
        // It may be stale. If it is not, its writer will find this one's, and object.
        if (!beacon->host.process.is(me_.process)) hold();
      } else if (!fault_) {
        look_for_objection();
        if (!fault_) fault_ = rivalry(beacon->host.process);
        object({round(), beacon->host.attempt}, *fault_);
      }
    }
    if (beats_ != 0) look_for_objection();
  }

  void look_for_objection() {
    if (fault_) return;
    const auto objection = read<Objection>(key("objection"));
    const auto takes_part = [&](const Token& attempt) {
      return attempt == round() || std::ranges::any_of(guests_, [&](const Guest& it) {
               return it.present && it.details && it.details->claim.attempt == attempt;
             });
    };
    if (objection && std::ranges::any_of(objection->attempts, takes_part)) {
      fault_ = objection->error;
    }
  }

  void look_for_other_jobs() {
    const auto beacon = read<Beacon>(shared_key("any-host"));
    if (beacon && beacon->host.scope != claim_.scope) stranger_ = beacon->host;
    const auto bystander = read<Bystander>(shared_key("bystander"));
    if (!bystander || bystander->round != round()) return;
    stranger_ = bystander->claim;
    discard(shared_key("bystander"));
    if (fault_ || stranger_->job != claim_.job) return;
    for (int rank = 1; rank < me_.size; ++rank) {
      const int global =
          me_.global_ranks.empty() ? rank : me_.global_ranks[static_cast<std::size_t>(rank)];
      if (global != stranger_->global_rank || guest(rank).present) continue;
      fault_.emplace(HUDDLE_ERROR_MISMATCH,
                     concat("rank ", rank, " (", stranger_->process.describe(), ") asks for ",
                            plain(stranger_->members), ", but rank 0 for ", claim_.members),
                     rank);
      if (bystander->mailbox.starts_with(shared_key(""))) {
        store_.set(bystander->mailbox, encode(Answer(*fault_)));
      }
    }
  }

  void look_for(int rank) {
    Guest& known = guest(rank);
    known.present.reset();
    const auto greeting = read<Greeting>(greeting_key(rank));
    if (!greeting || known.invited == greeting->nonce) return;
    const bool is_echo = greeting->round == round();
    // The verdict of the join before, which a slow rank has yet to read. If it were replaced, that
    // rank's old attempt would take part in this round.
    if (!is_echo && store_.get(answer_key(greeting->nonce))) return;

    take_note(known, *greeting);
    if (is_echo && !fault_) fault_ = find_fault(rank, *greeting);
    if (is_echo && (fault_ || is_reachable(*known.details))) {
      known.present = greeting->nonce;
    } else {
      invite(known, greeting->nonce);
    }
  }

  void take_note(Guest& known, const Greeting& greeting) {
    std::optional<Details> details = greeting.read_details();
    known.withdrawal = greeting.withdrawal;
    if (details && (!known.details || known.details->claim.attempt != details->claim.attempt)) {
      const Process& process = details->claim.process;
      if ((may_be_of_another_run(process) && process.origin != me_.process.origin) ||
          details->has_displaced_another ||
          (known.details && !known.details->claim.process.is(process))) {
        hold();
      }
    }
    // Only an echo is sure not to be stale, and a stale greeting must not make daemons open ports.
    if (details && daemon_ != nullptr && greeting.round == round() && !greeting.withdrawal) {
      spans_machines_ |= details->node.network != daemon_->node().network;
    }
    known.details = std::move(details);
  }

  bool is_reachable(const Details& details) const {
    return !spans_machines_ || details.listens_for_other_machines ||
           details.node.id == daemon_->node().id;
  }

  void invite(Guest& known, const Token& nonce) {
    if (known.invited) discard(answer_key(*known.invited));
    known.invited = nonce;
    const Invitation invitation{round(), daemon_ != nullptr ? daemon_->node().id : Token()};
    const bool is_far = daemon_ != nullptr && known.details &&
                        known.details->node.network != daemon_->node().network;
    store_.set(answer_key(nonce),
               encode(spans_machines_ || is_far ? Answer(WideInvitation{invitation})
                                                : Answer(invitation)));
    news_ = true;
  }

  std::optional<StatusError> find_fault(int rank, const Greeting& greeting) {
    const auto mismatch = [&](const auto&... words) {
      return StatusError(HUDDLE_ERROR_MISMATCH, concat("rank ", rank, words...), rank);
    };
    if (!guest(rank).details) {
      return StatusError(HUDDLE_ERROR_VERSION,
                         concat("rank ", rank, " has libhuddle ", greeting.version.release,
                                " (protocol ", greeting.version.protocol, "), but rank 0 has ",
                                shm::kRelease, " (protocol ", shm::kClientProtocol, ")"),
                         rank);
    }
    if (greeting.withdrawal) return greeting.withdrawal;
    const Details& theirs = *guest(rank).details;
    if (theirs.flags != me_.flags) {
      return mismatch(" passed flags ", theirs.flags, ", but rank 0 passed ", me_.flags);
    }
    if (theirs.claim.size != me_.size) {
      return mismatch(" has group size ", theirs.claim.size, ", but rank 0 has ", me_.size);
    }
    if (me_.has_met_its_members && theirs.has_met_its_members &&
        may_be_of_another_run(theirs.claim.process)) {
      return mismatch(" (", theirs.claim.process.describe(),
                      ") has joined another world than rank 0 (", me_.process.describe(),
                      "). Two jobs share the store, and need different values of HUDDLE_JOB");
    }
    // Machines may number one user differently. On one node, the daemon refuses two users.
    if (me_.job.empty() && theirs.claim.process.boot == me_.process.boot &&
        theirs.user != daemon_->user() && theirs.node.id != daemon_->node().id) {
      return mismatch(" (", theirs.claim.process.describe(), ") runs as user ", theirs.user,
                      ", but rank 0 on the same machine runs as user ", daemon_->user(),
                      ". If they are of one job, give them the same HUDDLE_JOB");
    }
    return std::nullopt;
  }

  StatusError explain_absence(const std::vector<int>& absent) {
    StatusError error = absence(absent);
    if (const auto& withdrawal = guest(absent.front()).withdrawal) {
      error.message += ". Its last attempt failed: " + withdrawal->message;
    } else if (stranger_) {
      error.message += ". At the same store, " + contrast(*stranger_);
    }
    return error;
  }

  shm::Roster make_roster() {
    shm::Roster roster{.secret = Token::random(),
                       .name = me_.group,
                       .flags = me_.flags,
                       .rules = daemon_->node().rules,
                       .weight = me_.weight,
                       .rendezvous_id = me_.rendezvous_id,
                       .global_ranks = me_.global_ranks,
                       .round = round()};
    guest(0).details = {claim_, daemon_->node(), me_.flags, daemon_->user(), me_.protection};
    for (const Guest& known : guests_) {
      roster.add(known.details->node, known.details->claim.process.pid, known.details->user);
    }
    if (roster.nodes.size() == 1) return roster;

    for (int rank = 0; rank < me_.size; ++rank) check_protection(roster, rank);
    daemon_->listen(spans_machines_);
    roster.nodes.front() = daemon_->node();
    return roster;
  }

  void check_protection(const shm::Roster& roster, int rank) {
    const Details& about = *guest(rank).details;
    const auto refuse = [&](const std::string& wish, const char* advice) {
      return roster.blame({shm::Rank{rank}}, HUDDLE_ERROR_MISMATCH,
                          concat(wish, ", but its daemon has ", about.node.describe_key(), advice));
    };
    const auto& [key, needs_some_key] = about.protection;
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
    // First, so that this daemon knows the group before any other mentions it.
    std::vector<Token> encrypted = daemon_->attach_first(roster);
    if (me_.size == 1) return;
    roster.secret = {};
    store_.set(key("roster"),
               encode(PostedRoster{std::move(roster), std::move(encrypted), process_ids()}));
  }

  void dismiss(const Answer& answer) {
    // Before the answers, after which another process may be rank 0 of the next join.
    if (beats_ != 0) {
      discard(key("host"));
      try_to([&] { store_.remove(shared_key("any-host")); });
    }
    const std::string bytes = encode(answer);
    for (const Guest& known : guests_) {
      if (!known.present) {
        if (known.invited) discard(answer_key(*known.invited));
      } else if (!known.withdrawal) {
        store_.set(answer_key(*known.present), bytes);
      }
    }
  }

  /// Null only if there is a fault.
  LocalDaemon* const daemon_;
  std::vector<Guest> guests_;
  std::optional<StatusError> fault_;
  /// A process of another job, or of other members, that has been seen at the store.
  std::optional<Claim> stranger_;
  bool spans_machines_ = false;
  bool news_ = false;
  std::uint64_t beats_ = 0;
  Time next_beat_;
  Time held_until_;
};

}  // namespace

std::vector<std::uint64_t> run_host(const JoinParams& applicant, Store& store, LocalDaemon* daemon,
                                    const std::optional<StatusError>& fault) {
  return Host(applicant, store, daemon, fault).run();
}

}  // namespace huddle::client::meeting
