// The records that ranks exchange through the store, and the code that all ranks share. The
// protocol is described in rendezvous.h.
#pragma once

#include <variant>

#include "base/codec.h"
#include "libclient/bootstrap/join_warning.h"
#include "libclient/bootstrap/rendezvous.h"
#include "shm/messages/messages.h"

namespace huddle::client::bootstrap {

/// How often rank 0 rewrites its beacons, and how often the ranks of a small group read them.
inline constexpr std::chrono::milliseconds kBeaconInterval{400};

/// Who is joining, and what it has asked for.
struct Claim {
  /// A random id, new for each join by each process. Rank 0's attempt is also the id of the round.
  Token attempt;
  Process process;
  std::string job;
  /// The members as text for errors, such as "global ranks [2, 3]".
  std::string members;
  /// A hash of the job and the members.
  std::uint64_t scope = 0;
  std::int32_t size = 0;
  std::int32_t global_rank = 0;

  void fields(auto& codec) { codec(attempt, process, job, members, scope, size, global_rank); }
};

/// Some ranks that have not joined. Messages name only the first few.
struct Absence {
  std::vector<std::int32_t> first{0};
  std::uint32_t count = 1;

  Absence() = default;
  explicit Absence(const std::vector<int>& ranks)
      : first(ranks.begin(), ranks.begin() + std::min<std::ptrdiff_t>(std::ssize(ranks), 4)),
        count(static_cast<std::uint32_t>(ranks.size())) {}

  void fields(auto& codec) { codec(first, count); }
};

struct Beacon {
  Claim root;
  /// Counts the writes. A reader knows that the beacon is not stale only when it sees this change.
  std::uint64_t sequence = 0;
  Absence absent;

  void fields(auto& codec) { codec(root, sequence, absent); }
};

struct GreetingDetails {
  Claim claim;
  shm::NodeInfo node;
  std::uint64_t flags = 0;
  std::uint32_t user = 0;
  EncryptionNeeds encryption;
  /// It has been told that the group spans machines, and its daemon listens accordingly.
  bool listens_for_other_machines = false;
  /// The rank's key already held the greeting of another process, which may still be alive.
  bool has_displaced_another = false;
  bool knows_its_members = false;
  /// How many Bundles this attempt has posted.
  std::uint32_t bundles = 0;
  /// It changes in each check interval in which the rank waits for some below it.
  std::uint32_t pulse = 0;

  void fields(auto& codec) {
    codec(claim, node, flags, user, encryption, listens_for_other_machines, has_displaced_another,
          knows_its_members, bundles, pulse);
  }
};

// Greeting, StatusError and Invitation have the same layout in every protocol version, so that a
// version mismatch can be reported.
struct Greeting {
  Token nonce;
  Token round;
  shm::Hello version;
  std::optional<StatusError> withdrawal;
  std::string details;

  /// Returns nullopt if the details are from another protocol version.
  std::optional<GreetingDetails> read_details() const;
  void fields(auto& codec) { codec(nonce, round, version, withdrawal, details); }
};

/// The greetings of the ranks below one rank in the tree, as far as it has seen them.
struct Bundle {
  struct Entry {
    std::int32_t rank = 0;
    Greeting greeting;

    void fields(auto& codec) { codec(rank, greeting); }
  };

  std::vector<Entry> entries;

  void fields(auto& codec) { codec(entries); }
};

struct Invitation {
  Token round;
  /// Rank 0's node. A rank on another node learns from this that its daemon has to listen.
  Token node;

  void fields(auto& codec) { codec(round, node); }
};

/// An invitation to a group that is known to span machines.
struct MultiMachineInvitation : Invitation {};

struct RosterReady {
  void fields(auto& /*codec*/) {}
};

using Answer = std::variant<StatusError, Invitation, RosterReady, MultiMachineInvitation>;

/// How a round has ended, in a group whose tree has more than one level.
struct Verdict {
  Token round;
  Answer answer;

  void fields(auto& codec) { codec(round, answer); }
};

struct PostedRoster {
  /// The roster's secret is cleared. Each node gets it from `encrypted_secrets`.
  shm::Roster roster;
  std::vector<Token> encrypted_secrets;

  void fields(auto& codec) { codec(roster, encrypted_secrets); }
};

/// Fails the round in which any of these attempts takes part.
struct Objection {
  std::vector<Token> attempts;
  StatusError error;

  void fields(auto& codec) { codec(attempts, error); }
};

/// Posted by a rank that has waited a while and found only another group's beacon. It is addressed
/// to that group's rank 0.
struct OtherGroupNotice {
  Token round;
  Claim claim;
  /// The key at which the sender waits for an answer.
  std::string reply_key;

  void fields(auto& codec) { codec(round, claim, reply_key); }
};

class Bootstrap {
 public:
  Bootstrap(const JoinParams& params, Store& store);

  /// See check_other_root in rendezvous.h.
  std::optional<std::string> check_other_root();

 protected:
  friend class Subtree;

  /// A key that is private to this job and these members.
  std::string key(std::string_view leaf) const;
  /// A key that is shared by all groups with this name.
  std::string shared_key(std::string_view leaf) const;
  std::string greeting_key(int rank) const { return key(concat("greeting/", rank)); }
  std::string bundle_key(int rank) const { return key(concat("bundle/", rank)); }
  std::string answer_key(const Token& nonce) const { return key("answer/" + nonce.hex()); }

  /// Returns nullopt if the key is absent or cannot be decoded. Such a leftover will be
  /// overwritten.
  template <class Record>
  std::optional<Record> read(const std::string& name) {
    const auto bytes = store_.get(name);
    try {
      if (bytes) return decode<Record>(*bytes);
    } catch (const StatusError&) {
      // A record that cannot be decoded counts as absent.
    }
    return std::nullopt;
  }
  /// How often a waiting rank looks for rivals, and at rank 0's beacon.
  Duration check_interval() const {
    return std::max<Duration>(kBeaconInterval, me_.size * std::chrono::milliseconds(1));
  }
  /// Paces the reading of a key that is not set yet. With these two, the ranks of even the largest
  /// group make only some thousand requests a second between them.
  Duration longest_pause() const {
    return std::max<Duration>(std::chrono::milliseconds(50),
                              me_.size * std::chrono::microseconds(250));
  }
  Backoff new_backoff() const {
    using std::chrono::microseconds;
    return {std::max<Duration>(microseconds(100), me_.size * microseconds(10)), longest_pause()};
  }

  /// Runs an action that only informs other ranks. Its errors are ignored, so that they do not hide
  /// the one that is being reported.
  static void best_effort(const std::function<void()>& action);
  /// Old keys do no harm, so a store that cannot remove one does not change the join's outcome.
  void remove_key(const std::string& name);
  void post_objection(std::vector<Token> attempts, const StatusError& error);

  /// Names this rank as the culprit of a fault that has none, for reporting to the other ranks.
  StatusError blame_self(const StatusError& fault) const;
  StatusError absence_error(const Absence& absent) const;
  static StatusError restart_error(int rank) {
    return {HUDDLE_ERROR_RANK_LOST,
            concat("rank ", rank, " was started again just as the join ended"), rank};
  }
  StatusError duplicate_rank_error(const Process& rival) const;
  /// Describes how another claim's job or members differ from this rank's, as in: pid 7 on node-b
  /// is of job "b", but this rank is of job "a".
  std::string describe_difference(const Claim& other) const;

  const JoinParams& me_;
  Store& store_;
  const Claim claim_;
  JoinWarning warning_{me_};

 private:
  bool store_removes_ = true;
};

/// The two sides of rendezvous(). If the rank has no daemon, `daemon` is null and `fault` says why.
std::vector<std::uint64_t> run_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                    const std::optional<StatusError>& fault);
std::vector<std::uint64_t> run_non_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                        const std::optional<StatusError>& fault);

}  // namespace huddle::client::bootstrap
