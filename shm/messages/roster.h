// Who is in a group, and where. Rank 0 writes the roster, and the ranks hand it to their daemons.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"
#include "base/token.h"
#include "shm/collective/ids.h"
#include "shm/collective/signature.h"
#include "shm/messages/global_ranks.h"

namespace huddle::shm {

inline constexpr std::size_t kMaxNameBytes = 200;
inline constexpr std::uint32_t kMaxWeight = 1000;

/// An Ed25519 or X25519 public key.
using PublicKey = std::array<std::uint8_t, 32>;
using Ed25519Signature = std::array<std::uint8_t, 64>;

/// A daemon's identity, addresses and settings: what MPICH calls a business card.
struct NodeInfo {
  /// A hash of `key`, which is new at each start, so a restarted daemon is a new node.
  Token id;
  std::uint32_t peer_protocol = 0;
  std::string release;
  /// The host's name, for messages only. It is never resolved or compared.
  std::string host;
  /// Equal for daemons that share a loopback interface.
  std::string network;
  /// Numeric IP addresses. There are none until the daemon listens.
  std::vector<std::string> addresses;
  /// Those of them that traffic is to be spread over: one for each interface that was named, if
  /// that is more than one.
  std::vector<std::string> spread;
  /// The port for control messages. Tensor bytes use the next port.
  std::uint16_t port = 0;
  /// The rules from the daemon's configuration, which apply before the built-in ones.
  std::vector<Rule> rules;
  /// Equal for daemons with the same cluster key, and zero for those with none.
  Token cluster;
  TransportChoice transport{};
  /// The libfabric provider that the daemon can use. It is empty if there is none, and in a private
  /// daemon until it listens.
  std::string provider;
  PublicKey key{};
  /// The X25519 key with which node 0 encrypts a group's secret for this node.
  PublicKey exchange_key{};
  /// Signs all the other fields, once there are addresses. A NodeInfo passes through clients, and
  /// one user must not be able to divert the connections that all users share.
  Ed25519Signature key_signature{};

  std::string describe_key() const {
    return cluster == Token() ? "no cluster key" : "the cluster key " + cluster.hex().substr(0, 8);
  }

  /// Whether a job that has made this choice can run on the daemon.
  bool suits(TransportChoice wanted) const {
    return wanted == TransportChoice::kAuto || wanted == transport ||
           (wanted == TransportChoice::kTcp && transport == TransportChoice::kAuto &&
            provider.empty());
  }

  void fields(auto& codec) {
    codec(id, peer_protocol, release, host, network, addresses, spread, port, rules, cluster,
          transport, provider, key, exchange_key, key_signature);
  }
};

struct RankInfo {
  Node node{};
  /// The pid in the rank's own namespace.
  std::int32_t pid = 0;
  /// The uid in the namespace of the rank's daemon.
  std::uint32_t user = 0;

  void fields(auto& codec) { codec(node, pid, user); }
};

/// The job that a group is part of. Its groups share one numbering of global ranks.
struct JobInfo {
  static constexpr std::int64_t kDefaultWarnAfterMs = 60'000;

  /// It tells this run from all others, and is not secret.
  std::uint64_t id = 0;
  /// What the user knows the job as, such as "train.py".
  std::string name;
  /// The launcher's or the scheduler's id for it, such as "Slurm 8141.0". It may be empty.
  std::string identity;
  /// HUDDLE_WARN_AFTER. It is negative for never.
  std::int64_t warn_after_ms = kDefaultWarnAfterMs;

  /// How long the job must wait to count as stuck. Turning its warnings off does not change that.
  std::int64_t stuck_after_ms() const {
    return warn_after_ms >= 0 ? warn_after_ms : kDefaultWarnAfterMs;
  }
  /// The id as users see it.
  std::string short_id() const { return Token{{id}}.hex().substr(0, 12); }
  /// The line that says why the job is stuck.
  std::string has_waited(Duration wait, std::string_view root_cause) const {
    return concat("job ", quote(name), " has waited ", in_whole_seconds(wait), kRootCause,
                  root_cause);
  }
  std::string has_moved_on(Duration wait) const {
    return concat("job ", quote(name), " has moved on after ", in_whole_seconds(wait));
  }

  void fields(auto& codec) { codec(id, name, identity, warn_after_ms); }
};

struct Roster {
  /// The group's secret never passes between daemons, and passes through a store only encrypted. A
  /// rank other than rank 0 may therefore have zero here.
  Token secret;
  /// The name that users see.
  std::string name;
  /// None is null. A group shares them with those that are split or shrunk from it.
  std::vector<std::shared_ptr<const NodeInfo>> nodes;
  std::vector<RankInfo> ranks;
  /// HUDDLE_JOIN_ flags.
  std::uint64_t flags = 0;
  /// The rules of rank 0's node, so that all nodes choose alike however they are configured.
  std::vector<Rule> rules;
  /// The group's share of links and workers, relative to the other groups of the same user.
  std::uint32_t weight = 1;
  /// A hash of the job, the store and the name that the ranks joined under. It is equal for
  /// processes that meant to join each other.
  std::uint64_t rendezvous_id = 0;
  /// Each rank's global rank. It is empty if the two are the same for all ranks.
  std::vector<std::int32_t> global_ranks;
  /// A nonce that is new for each join through a store.
  Token round;
  JobInfo job;
  /// What tells each rank's process from all others, in a group that has joined through a store.
  std::vector<std::uint64_t> process_ids;

  std::int32_t global_rank(Rank rank) const {
    return global_ranks.empty() ? static_cast<std::int32_t>(rank) : global_ranks[index(rank)];
  }

  const NodeInfo& info_of(Node node) const { return *nodes[index(node)]; }

  /// Adds the next rank, and its node if that is new.
  void add(const NodeInfo& node, std::int32_t pid, std::uint32_t user) {
    // Search from the end, because a launcher's neighbouring ranks share a node.
    const auto known = std::find_if(nodes.rbegin(), nodes.rend(),
                                    [&](const auto& other) { return other->id == node.id; });
    const bool is_new = known == nodes.rend();
    ranks.push_back(
        {static_cast<Node>(is_new ? nodes.size() : nodes.rend() - known - 1), pid, user});
    if (is_new) nodes.push_back(std::make_shared<const NodeInfo>(node));
  }

  /// A group of some of these ranks, in the order given, with the same settings.
  Roster subset(const std::vector<Rank>& members, const Token& its_secret,
                std::string its_name) const {
    Roster part{its_secret, std::move(its_name), {}, {}, flags, rules, weight, rendezvous_id};
    part.job = job;
    std::vector<std::size_t> places(nodes.size(), SIZE_MAX);
    for (const Rank member : members) {
      part.global_ranks.push_back(global_rank(member));
      RankInfo& info = part.ranks.emplace_back(ranks[index(member)]);
      std::size_t& place = places[index(info.node)];
      if (place == SIZE_MAX) {
        place = part.nodes.size();
        part.nodes.push_back(nodes[index(info.node)]);
      }
      info.node = static_cast<Node>(place);
    }
    return part;
  }

  /// The ranks on a node, in rank order.
  std::vector<Rank> ranks_on(Node node) const {
    std::vector<Rank> found;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      if (ranks[rank].node == node) found.push_back(static_cast<Rank>(rank));
    }
    return found;
  }

  /// Names a rank for a message, as in "rank 2 (pid 8141 on node-b)".
  std::string describe(Rank rank) const {
    const RankInfo& info = ranks[index(rank)];
    return concat("rank ", rank, " (pid ", info.pid, " on ", info_of(info.node).host, ")");
  }

  std::string describe(const std::vector<Rank>& some) const {
    return list_ranks(some.size(), [&](std::size_t i) { return describe(some[i]); });
  }

  /// An error that names the ranks and then says what they did. The first rank is the culprit.
  StatusError blame(const std::vector<Rank>& some, huddle_status status,
                    std::string_view what) const {
    return {status, concat(describe(some), " ", what), static_cast<std::int32_t>(some.front())};
  }

  /// The error as a user sees it: it starts with `subject`, and gives global ranks.
  StatusError explain(const StatusError& error, std::string_view subject) const {
    return with_global_ranks(error.about(subject), global_ranks);
  }

  void fields(auto& codec) {
    codec(secret, name, nodes, ranks, flags, rules, weight, rendezvous_id, global_ranks, round, job,
          process_ids);
  }
};

}  // namespace huddle::shm
