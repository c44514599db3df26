#include "libclient/rendezvous.h"

#include <optional>
#include <vector>

#include "libclient/environment.h"
#include "shm/codec.h"

namespace huddle::client {
namespace {

using shm::Clock;
using shm::concat;
using shm::Error;
using shm::Token;

/// How long a daemon may take over something that waits for no other rank.
constexpr std::chrono::seconds kDaemonPatience{30};

struct Details {
  std::int32_t size = 0;
  std::int32_t pid = 0;
  shm::NodeCard node;
  std::uint64_t flags = 0;
  std::uint32_t user = 0;

  void fields(auto& codec) { codec(size, pid, node, flags, user); }
};

// Greeting and Answer keep their layout in every protocol, so that a difference can be reported.
struct Greeting {
  Token nonce;
  Token round;
  shm::Hello version;
  std::optional<Error> withdrawal;
  std::string details;

  void fields(auto& codec) { codec(nonce, round, version, withdrawal, details); }
};

struct Invitation {
  Token round;
  /// Rank 0's node. A rank elsewhere learns from it that its daemon has to listen.
  Token node;

  void fields(auto& codec) { codec(round, node); }
};

struct RosterIsOut {
  void fields(auto& /*codec*/) {}
};

using Answer = std::variant<Error, Invitation, RosterIsOut>;

/// What rank 0 and the others have in common.
class Meeting {
 protected:
  Meeting(const Applicant& applicant, Store& store, Connection& daemon)
      : me_(applicant), store_(store), daemon_(daemon) {}

  std::string key(std::string_view leaf) const { return concat("huddle/", me_.group, "/", leaf); }
  std::string greeting_key(int rank) const { return key(concat("greeting/", rank)); }
  std::string answer_key(const Token& nonce) const { return key("answer/" + nonce.hex()); }

  std::optional<Greeting> read_greeting(int rank) {
    const auto bytes = store_.get(greeting_key(rank));
    try {
      if (bytes) return shm::decode<Greeting>(*bytes);
    } catch (const Error&) {
      // Debris, which the rank will overwrite.
    }
    return std::nullopt;
  }

  /// Old keys do no harm, so a store that cannot remove one does not change the join's outcome.
  void discard(const std::string& name) {
    try {
      if (store_removes_) store_.remove(name);
    } catch (const Error&) {
      // Each try at a silent server would take long.
      store_removes_ = false;
    }
  }

  Details details() const {
    return {me_.size, getpid(), daemon_.node(), me_.flags, daemon_.user()};
  }

  void make_daemon_listen() {
    daemon_.introduce(shm::Listen{named_interfaces()}, Clock::now() + kDaemonPatience);
  }

  void attach(shm::Roster roster) {
    attachment_.emplace(daemon_, std::move(roster), me_.rank, me_.timeout_ms);
  }

  Admission await_everyone() { return std::move(*attachment_).await_everyone(); }

  Error absence(const std::vector<int>& ranks) const {
    const std::string who =
        shm::list_ranks(ranks.size(), [&](std::size_t i) { return concat("rank ", ranks[i]); });
    const char* verb = ranks.size() == 1 ? " has not joined" : " have not joined";
    return shm::timeout_error(me_.timeout_ms, who + verb, ranks.front());
  }

  const Applicant& me_;
  Store& store_;
  Connection& daemon_;

 private:
  std::optional<Attachment> attachment_;
  bool store_removes_ = true;
};

/// Rank 0.
class Host : Meeting {
 public:
  Host(const Applicant& applicant, Store& store, Connection& daemon)
      : Meeting(applicant, store, daemon), guests_(static_cast<std::size_t>(applicant.size)) {}

  Admission run() {
    try {
      gather();
      const shm::Roster roster = make_roster();
      // First, so that this daemon knows the group before any other mentions it.
      attach(roster);
      if (me_.size > 1) store_.set(key("roster"), shm::encode(roster));
    } catch (const Error& error) {
      try {
        dismiss(error);
      } catch (const Error&) {
        // The first fault is the one to report.
      }
      throw;
    }
    dismiss(RosterIsOut{});
    // After a failure the roster stays: it leads a slow rank to its daemon, which has the cause.
    Admission admission = await_everyone();
    if (me_.size > 1) discard(key("roster"));
    return admission;
  }

 private:
  struct Guest {
    /// The last greeting that was given an invitation.
    std::optional<Token> invited;
    /// The greeting that answered it.
    std::optional<Greeting> present;
  };

  Guest& guest(int rank) { return guests_[static_cast<std::size_t>(rank)]; }

  void gather() {
    shm::Time deadline = me_.deadline;
    shm::Backoff backoff;
    for (;;) {
      std::vector<int> absent = sweep(/*recheck=*/false);
      // A rank that answered early may have withdrawn or restarted since.
      if (absent.empty()) absent = sweep(/*recheck=*/true);
      if (absent.empty()) break;
      // Stay a moment, so that ranks that are about to arrive hear of the fault too.
      if (fault_) deadline = std::min(deadline, Clock::now() + std::chrono::seconds(1));
      if (std::exchange(news_, false)) backoff = {};
      if (!backoff.pause(deadline)) throw fault_.value_or(absence(absent));
    }
    if (fault_) throw Error(*fault_);
  }

  /// Returns the ranks that have not echoed this round.
  std::vector<int> sweep(bool recheck) {
    std::vector<int> absent;
    for (int rank = 1; rank < me_.size; ++rank) {
      if (recheck || !guest(rank).present) look_for(rank);
      if (!guest(rank).present) absent.push_back(rank);
    }
    return absent;
  }

  void look_for(int rank) {
    Guest& known = guest(rank);
    known.present.reset();
    std::optional<Greeting> greeting = read_greeting(rank);
    if (!greeting) return;
    if (greeting->round == round_) {
      if (!fault_) fault_ = find_fault(rank, *greeting);
      known.present = std::move(greeting);
    } else if (known.invited != greeting->nonce) {
      // The verdict of the join before, which a slow rank has yet to read. If it were replaced,
      // that rank's old attempt would take part in this round.
      if (store_.get(answer_key(greeting->nonce))) return;
      if (known.invited) discard(answer_key(*known.invited));
      known.invited = greeting->nonce;
      store_.set(answer_key(greeting->nonce),
                 shm::encode(Answer(Invitation{round_, daemon_.node().id})));
      news_ = true;
    }
  }

  std::optional<Error> find_fault(int rank, const Greeting& greeting) const {
    if (greeting.version.protocol != shm::kClientProtocol) {
      return Error(HUDDLE_ERROR_VERSION,
                   concat("rank ", rank, " has libhuddle ", greeting.version.release, " (protocol ",
                          greeting.version.protocol, "), but rank 0 has ", shm::kRelease,
                          " (protocol ", shm::kClientProtocol, ")"),
                   rank);
    }
    if (greeting.withdrawal) return greeting.withdrawal;
    const auto theirs = shm::decode<Details>(greeting.details);
    if (theirs.flags != me_.flags) {
      return Error(
          HUDDLE_ERROR_MISMATCH,
          concat("rank ", rank, " passed flags ", theirs.flags, ", but rank 0 passed ", me_.flags),
          rank);
    }
    if (const int size = theirs.size; size != me_.size) {
      return Error(HUDDLE_ERROR_MISMATCH,
                   concat("rank ", rank, " has group size ", size, ", but rank 0 has ", me_.size),
                   rank);
    }
    return std::nullopt;
  }

  shm::Roster make_roster() {
    shm::Roster roster{.secret = Token::random(),
                       .name = me_.group,
                       .flags = me_.flags,
                       .rules = daemon_.node().rules,
                       .weight = me_.weight};

    for (int rank = 0; rank < me_.size; ++rank) {
      const Details about =
          rank == 0 ? details() : shm::decode<Details>(guest(rank).present->details);
      roster.add(about.node, about.pid, about.user);
    }
    if (roster.nodes.size() > 1) {
      make_daemon_listen();
      roster.nodes.front() = daemon_.node();
    }
    return roster;
  }

  void dismiss(const Answer& answer) {
    const std::string bytes = shm::encode(answer);
    for (int rank = 1; rank < me_.size; ++rank) {
      const Guest& known = guest(rank);
      if (!known.present) {
        if (known.invited) discard(answer_key(*known.invited));
        continue;
      }
      // Before the answer, after which the rank may greet for its next join. After a failure the
      // greetings stay, because ranks that time out too read them to see who is absent.
      if (std::holds_alternative<RosterIsOut>(answer)) discard(greeting_key(rank));
      if (!known.present->withdrawal) store_.set(answer_key(known.present->nonce), bytes);
    }
  }

  const Token round_ = Token::random();
  std::vector<Guest> guests_;
  std::optional<Error> fault_;
  bool news_ = false;
};

/// Any rank but 0.
class Visitor : Meeting {
 public:
  Visitor(const Applicant& applicant, Store& store, Connection& daemon)
      : Meeting(applicant, store, daemon) {}

  Admission run() {
    // An earlier process of this rank may have died with an answer waiting.
    if (const auto old = read_greeting(me_.rank)) discard(answer_key(old->nonce));

    Answer answer = greet();
    // More than once only if rank 0 restarts.
    while (const auto* invitation = std::get_if<Invitation>(&answer)) {
      round_ = invitation->round;
      try {
        if (invitation->node != daemon_.node().id) make_daemon_listen();
      } catch (const Error& error) {
        withdraw(Error(error.status, concat("rank ", me_.rank, ": ", error.message), me_.rank));
      }
      answer = greet();
    }
    if (const auto* refusal = std::get_if<Error>(&answer)) throw Error(*refusal);

    const auto roster = store_.wait_get(key("roster"), Clock::now() + kDaemonPatience);
    if (!roster) throw Error(HUDDLE_ERROR_STORE, "the roster has vanished from the store");
    attach(shm::decode<shm::Roster>(*roster));
    return await_everyone();
  }

 private:
  Answer greet() {
    const std::string mailbox = answer_key(post_greeting(std::nullopt));
    const auto answer = store_.wait_get(mailbox, me_.deadline);
    if (!answer) withdraw(absence(find_absent()));
    discard(mailbox);
    return shm::decode<Answer>(*answer);
  }

  Token post_greeting(std::optional<Error> withdrawal) {
    Greeting greeting;
    greeting.nonce = Token::random();
    greeting.round = round_.value_or(Token());
    greeting.withdrawal = std::move(withdrawal);
    greeting.details = shm::encode(details());
    store_.set(greeting_key(me_.rank), shm::encode(greeting));
    return greeting.nonce;
  }

  std::vector<int> find_absent() {
    std::vector<int> absent;
    for (int rank = 1; round_ && rank < me_.size; ++rank) {
      const auto greeting = read_greeting(rank);
      if (!greeting || greeting->round != round_) absent.push_back(rank);
    }
    if (absent.empty()) absent.push_back(0);
    return absent;
  }

  [[noreturn]] void withdraw(const Error& reason) {
    try {
      if (round_) post_greeting(reason);
    } catch (const Error&) {
      // The first fault is the one to report.
    }
    if (!round_) discard(greeting_key(me_.rank));
    throw Error(reason);
  }

  std::optional<Token> round_;
};

}  // namespace

Admission rendezvous(const Applicant& applicant, Store& store, Connection& daemon) {
  if (applicant.rank == 0) return Host(applicant, store, daemon).run();
  return Visitor(applicant, store, daemon).run();
}

}  // namespace huddle::client
