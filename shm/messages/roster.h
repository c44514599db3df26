// Who is in a group, and where. Rank 0 writes the roster, and every rank hands it to its daemon.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "base/token.h"
#include "shm/collective/ids.h"
#include "shm/collective/signature.h"
#include "shm/messages/global_ranks.h"

namespace huddle::shm {

inline constexpr std::size_t kMaxNameBytes = 200;
inline constexpr std::uint32_t kMaxWeight = 1000;

/// Of Ed25519 or X25519.
using PublicKey = std::array<std::uint8_t, 32>;
using Ed25519Signature = std::array<std::uint8_t, 64>;

/// How a daemon introduces itself.
struct NodeInfo {
  /// A hash of `key`, which is new at each start, so a restarted daemon is a new node.
  Token id;
  std::uint32_t peer_protocol = 0;
  std::string release;
  /// For people. Nothing is ever resolved or compared by it.
  std::string host;
  /// Equal for daemons that share a loopback interface.
  std::string network;
  /// Numeric, and empty until the daemon listens.
  std::vector<std::string> addresses;
  /// For control. Tensor bytes use the next one.
  std::uint16_t port = 0;
  /// From its configuration. They come before the built-in ones.
  std::vector<Rule> rules;
  /// How often it wants to hear from its peers.
  std::uint32_t heartbeat_ms = 0;
  /// Equal for daemons with the same cluster key, and zero for those with none.
  Token cluster;
  PublicKey key{};
  /// For X25519, with which node 0 encrypts a group's secret for this node.
  PublicKey exchange_key{};
  /// Over all the rest, once there are addresses. Cards pass through clients, and one user must not
  /// be able to divert the connections that all users share.
  Ed25519Signature key_signature{};

  std::string describe_key() const {
    return cluster == Token() ? "no cluster key" : "the cluster key " + cluster.hex().substr(0, 8);
  }

  void fields(auto& codec) {
    codec(id, peer_protocol, release, host, network, addresses, port, rules, heartbeat_ms, cluster,
          key, exchange_key, key_signature);
  }
};

struct RankInfo {
  Node node{};
  /// As the rank itself sees it.
  std::int32_t pid = 0;
  /// As its daemon sees it.
  std::uint32_t user = 0;

  void fields(auto& codec) { codec(node, pid, user); }
};

struct Roster {
  /// It never passes between daemons, and through a store only encrypted. A rank other than rank 0
  /// may therefore have zero here.
  Token secret;
  std::string name;
  std::vector<NodeInfo> nodes;
  std::vector<RankInfo> ranks;
  /// HUDDLE_JOIN_ flags.
  std::uint64_t flags = 0;
  /// Those of rank 0's node, so that all nodes choose alike however they are configured.
  std::vector<Rule> rules;
  /// Against the other groups of the same user.
  std::uint32_t weight = 1;
  /// A hash of the job and the store, which is equal for processes that meant to join each other.
  std::uint64_t rendezvous_id = 0;
  /// By rank. Empty if each is the rank itself.
  std::vector<std::int32_t> global_ranks;
  /// New for each join through a store.
  Token round;

  std::int32_t global_rank(Rank rank) const {
    return global_ranks.empty() ? static_cast<std::int32_t>(rank) : global_ranks[index(rank)];
  }

  /// Adds the next rank, and its node if that is new.
  void add(const NodeInfo& node, std::int32_t pid, std::uint32_t user) {
    // From the end, because a launcher's neighbouring ranks share a node.
    const auto known = std::find_if(nodes.rbegin(), nodes.rend(),
                                    [&](const NodeInfo& other) { return other.id == node.id; });
    const bool is_new = known == nodes.rend();
    ranks.push_back(
        {static_cast<Node>(is_new ? nodes.size() : nodes.rend() - known - 1), pid, user});
    if (is_new) nodes.push_back(node);
  }

  /// A group of some of these ranks, in the order given, with the same settings.
  Roster subset(const std::vector<Rank>& members, const Token& its_secret,
                std::string its_name) const {
    Roster part{its_secret, std::move(its_name), {}, {}, flags, rules, weight, rendezvous_id};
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

  /// In rank order.
  std::vector<Rank> ranks_on(Node node) const {
    std::vector<Rank> found;
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      if (ranks[rank].node == node) found.push_back(static_cast<Rank>(rank));
    }
    return found;
  }

  /// "rank 2 (pid 8141 on node-b)".
  std::string describe(Rank rank) const {
    const RankInfo& info = ranks[index(rank)];
    return concat("rank ", rank, " (pid ", info.pid, " on ", nodes[index(info.node)].host, ")");
  }

  std::string describe(const std::vector<Rank>& some) const {
    return list_ranks(some.size(), [&](std::size_t i) { return describe(some[i]); });
  }

  /// The ranks, then their fate. The first is the culprit.
  StatusError blame(const std::vector<Rank>& some, huddle_status status,
                    std::string_view fate) const {
    return {status, concat(describe(some), " ", fate), static_cast<std::int32_t>(some.front())};
  }

  /// The error as a user is told it, which is about `subject` and has global ranks.
  StatusError explain(const StatusError& error, std::string_view subject) const {
    return with_global_ranks(error.about(subject), global_ranks);
  }

  void fields(auto& codec) {
    codec(secret, name, nodes, ranks, flags, rules, weight, rendezvous_id, global_ranks, round);
  }
};

}  // namespace huddle::shm
