#include "daemon/groups/roster_check.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

using shm::Node;

constexpr std::size_t kMaxTextBytes = 255;
constexpr std::size_t kMaxListEntries = 1024;

/// Such text goes into logs, and into errors that other nodes must accept.
bool is_plain_text(const std::string& text) {
  return text.size() <= kMaxTextBytes && plain(text) == text;
}

bool is_well_formed(const shm::NodeInfo& node) {
  return is_plain_text(node.host) && is_plain_text(node.release) &&
         node.addresses.size() <= kMaxListEntries &&
         std::all_of(node.addresses.begin(), node.addresses.end(), is_plain_text);
}

bool is_well_formed(const shm::Roster& roster) {
  if (roster.ranks.empty() || roster.ranks.size() > shm::kMaxRanks ||
      roster.nodes.size() > roster.ranks.size() || roster.name.size() > shm::kMaxNameBytes ||
      roster.job.name.size() > shm::kMaxNameBytes ||
      roster.job.identity.size() > shm::kMaxNameBytes || roster.rules.size() > kMaxListEntries ||
      roster.weight < 1 || roster.weight > shm::kMaxWeight ||
      (!roster.global_ranks.empty() && roster.global_ranks.size() != roster.ranks.size())) {
    return false;
  }
  std::vector<Token> ids;
  for (const auto& node : roster.nodes) {
    if (!is_well_formed(*node)) return false;
    ids.push_back(node->id);
  }
  std::sort(ids.begin(), ids.end());
  if (std::adjacent_find(ids.begin(), ids.end()) != ids.end()) return false;
  // Nodes are numbered in the order of their lowest ranks.
  std::size_t seen = 0;
  for (const shm::RankInfo& rank : roster.ranks) {
    if (index(rank.node) > seen) return false;
    if (index(rank.node) == seen) ++seen;
  }
  return seen == roster.nodes.size() &&
         std::all_of(roster.rules.begin(), roster.rules.end(),
                     [](const shm::Rule& rule) { return rule.choice.suits(rule.collective); });
}

}  // namespace

Node check_roster(const shm::Roster& roster, const Token& self, uid_t user) {
  const auto own = std::find_if(roster.nodes.begin(), roster.nodes.end(),
                                [&](const auto& node) { return node->id == self; });
  if (own == roster.nodes.end() || !is_well_formed(roster)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "the roster is malformed, or does not list this daemon");
  }

  // All ranks of a node must run as one user. Every node checks this for all nodes, so that all of
  // the group's ranks get the error at once.
  std::vector<std::size_t> lowest;
  for (std::size_t rank = 0; rank < roster.ranks.size(); ++rank) {
    const shm::RankInfo& info = roster.ranks[rank];
    if (index(info.node) == lowest.size()) lowest.push_back(rank);
    const std::size_t first = lowest[index(info.node)];
    if (info.user == roster.ranks[first].user) continue;
    throw roster.blame({static_cast<shm::Rank>(rank)}, HUDDLE_ERROR_ARGUMENT,
                       concat("runs as user ", info.user, ", but rank ", first,
                              " on the same node runs as user ", roster.ranks[first].user));
  }
  const auto place = static_cast<Node>(own - roster.nodes.begin());
  if (roster.ranks[lowest[index(place)]].user != user) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "the group belongs to another user");
  }
  return place;
}

}  // namespace huddle::daemon
