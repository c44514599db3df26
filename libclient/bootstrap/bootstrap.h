// The records of a rendezvous, and what rank 0 and the others have in common.
#pragma once

#include <variant>

#include "base/codec.h"
#include "libclient/bootstrap/rendezvous.h"
#include "shm/messages/messages.h"

namespace huddle::client::bootstrap {

/// How often rank 0 rewrites its beacons, and how often the others look around while they wait.
inline constexpr std::chrono::milliseconds kBeaconInterval{400};

/// Who is joining, and what it has asked for.
struct Claim {
  /// New for each join by each process. Rank 0's names the round.
  Token attempt;
  Process process;
  std::string job;
  /// "global ranks 2 and 3".
  std::string members;
  /// A hash of the job and the members.
  std::uint64_t scope = 0;
  std::int32_t size = 0;
  std::int32_t global_rank = 0;

  void fields(auto& codec) { codec(attempt, process, job, members, scope, size, global_rank); }
};

struct Beacon {
  Claim root;
  /// Only a change in it shows that the beacon is not stale.
  std::uint64_t sequence = 0;

  void fields(auto& codec) { codec(root, sequence); }
};

struct GreetingDetails {
  Claim claim;
  shm::NodeInfo node;
  std::uint64_t flags = 0;
  std::uint32_t user = 0;
  EncryptionNeeds encryption;
  bool listens_for_other_machines = false;
  /// The rank's key held a greeting of another process, which may be alive.
  bool has_displaced_another = false;
  bool knows_its_members = false;

  void fields(auto& codec) {
    codec(claim, node, flags, user, encryption, listens_for_other_machines, has_displaced_another,
          knows_its_members);
  }
};

// Greeting, StatusError and Invitation keep their layout in every protocol, so that a difference
// can be reported.
struct Greeting {
  Token nonce;
  Token round;
  shm::Hello version;
  std::optional<StatusError> withdrawal;
  std::string details;

  /// Nothing if they are of another protocol.
  std::optional<GreetingDetails> read_details() const;
  void fields(auto& codec) { codec(nonce, round, version, withdrawal, details); }
};

struct Invitation {
  Token round;
  /// Rank 0's node. A rank elsewhere learns from it that its daemon has to listen.
  Token node;

  void fields(auto& codec) { codec(round, node); }
};

/// An invitation to a group that is known to span machines.
struct MultiMachineInvitation : Invitation {};

struct RosterReady {
  void fields(auto& /*codec*/) {}
};

using Answer = std::variant<StatusError, Invitation, RosterReady, MultiMachineInvitation>;

struct PostedRoster {
  /// Without its secret.
  shm::Roster roster;
  std::vector<Token> encrypted_secrets;
  std::vector<std::uint64_t> process_ids;

  void fields(auto& codec) { codec(roster, encrypted_secrets, process_ids); }
};

/// Fails the round in which any of these attempts takes part.
struct Objection {
  std::vector<Token> attempts;
  StatusError error;

  void fields(auto& codec) { codec(attempts, error); }
};

/// From a rank that has long found only another group's beacon, for that beacon's writer.
struct OtherGroupNotice {
  Token round;
  Claim claim;
  /// The key at which it waits for an answer.
  std::string reply_key;

  void fields(auto& codec) { codec(round, claim, reply_key); }
};

class Bootstrap {
 public:
  Bootstrap(const JoinParams& params, Store& store);

  /// As the function in rendezvous.h.
  std::optional<std::string> check_other_root();

 protected:
  /// Of this job and these members.
  std::string key(std::string_view leaf) const;
  /// Of all groups with this name.
  std::string shared_key(std::string_view leaf) const;
  std::string greeting_key(int rank) const { return key(concat("greeting/", rank)); }
  std::string answer_key(const Token& nonce) const { return key("answer/" + nonce.hex()); }

  /// Nothing for debris too, which will be overwritten.
  template <class Record>
  std::optional<Record> read(const std::string& name) {
    const auto bytes = store_.get(name);
    try {
      if (bytes) return decode<Record>(*bytes);
    } catch (const StatusError&) {
    }
    return std::nullopt;
  }
  /// Runs what only informs others, whose failure must not hide the cause that is being reported.
  static void best_effort(const std::function<void()>& action);
  /// Old keys do no harm, so a store that cannot remove one does not change the join's outcome.
  void remove_key(const std::string& name);
  void post_objection(std::vector<Token> attempts, const StatusError& error);

  /// This rank's own fault, as the others are told it.
  StatusError blame_self(const StatusError& fault) const;
  StatusError absence_error(const std::vector<int>& ranks) const;
  StatusError duplicate_rank_error(const Process& rival) const;
  /// "pid 7 on node-b is of job "b", but this rank is of job "a"", or the same of their members.
  std::string describe_difference(const Claim& other) const;

  const JoinParams& me_;
  Store& store_;
  const Claim claim_;

 private:
  bool store_removes_ = true;
};

/// Each takes the rank's daemon, or else why it has none, and returns as rendezvous() does.
std::vector<std::uint64_t> run_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                    const std::optional<StatusError>& fault);
std::vector<std::uint64_t> run_non_root(const JoinParams& params, Store& store, LocalDaemon* daemon,
                                        const std::optional<StatusError>& fault);

}  // namespace huddle::client::bootstrap
