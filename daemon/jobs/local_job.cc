#include "daemon/jobs/local_job.h"

#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace huddle::daemon {
namespace {

using Presence = shm::JobNode::Presence;

/// A rank that has made a call within this time is busy, so its state is of no interest.
constexpr std::int64_t kBusyWithin = 100'000'000;
/// Reading a thread's state takes some microseconds of the event loop.
constexpr int kMaxThreadsPerRank = 64;
constexpr int kMaxRanksWithThreads = 8;

/// Shares out the calls of a report among a node's groups. All nodes together stay within what a
/// record holds, and only the groups that were used last get any.
void add_traces(std::vector<std::pair<const GroupStats*, shm::GroupPart*>> groups,
                std::size_t nodes, std::size_t local_ranks) {
  constexpr std::size_t kMaxGroups = 16;
  const std::size_t budget =
      std::max(std::min<std::size_t>(6000, 40'000 / local_ranks) / nodes, std::size_t{8});
  std::ranges::stable_sort(groups, std::greater(),
                           [](const auto& it) { return it.first->last_posted(); });
  const auto used_last = std::span(groups).first(std::min(groups.size(), kMaxGroups));
  std::size_t longest = CallLog::kMaxEntries;
  for (;; longest = longest * 7 / 8) {
    std::size_t total = 0;
    for (const auto& [stats, part] : used_last) total += std::min(stats->entries(), longest);
    if (total <= budget || longest == 1) break;
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    groups[i].first->add_trace(*groups[i].second, i < kMaxGroups ? longest : 0);
  }
}

}  // namespace

shm::GroupPart part_of_past_group(const GroupStats& stats, Time now) {
  shm::GroupPart part = stats.part(stats.view(now), now);
  for (shm::RankStatus& rank : part.view.ranks) rank.is_gone = true;
  return part;
}

void LocalJob::add(JobGroup& group) {
  groups_.push_back(&group);
  last_joined_ = group.stats()->created();
  created_ = std::min(created_, last_joined_);
  const shm::Roster& roster = group.roster();
  info_.warn_after_ms = roster.job.warn_after_ms;
  const std::vector<const shm::NodeInfo*> nodes = add_nodes(roster);
  bool has_moved_a_rank = false;
  const auto known = static_cast<std::ptrdiff_t>(ranks_.size());
  for (std::size_t rank = 0; rank < roster.ranks.size(); ++rank) {
    const shm::RankInfo& info = roster.ranks[rank];
    const RankEntry entry{roster.global_rank(static_cast<shm::Rank>(rank)), info.pid,
                          nodes[index(info.node)]};
    const auto old = std::ranges::lower_bound(ranks_.begin(), ranks_.begin() + known, entry.rank,
                                              {}, &RankEntry::rank);
    if (old == ranks_.begin() + known || old->rank != entry.rank) {
      ranks_.push_back(entry);
    } else {
      has_moved_a_rank |= std::exchange(*old, entry).node != entry.node;
    }
  }
  if (std::ssize(ranks_) != known) {
    std::ranges::stable_sort(ranks_, {}, &RankEntry::rank);
    const auto is_same = [](const RankEntry& a, const RankEntry& b) { return a.rank == b.rank; };
    ranks_.erase(std::unique(ranks_.begin(), ranks_.end(), is_same), ranks_.end());
  }
  if (has_moved_a_rank) forget_nodes_without_ranks();
}

const LocalJob::NodeEntry* LocalJob::find_node(const Token& id) const {
  const auto found =
      std::ranges::partition_point(nodes_, [&](const NodeEntry& it) { return it.info->id < id; });
  return found != nodes_.end() && found->info->id == id ? &*found : nullptr;
}

std::vector<const shm::NodeInfo*> LocalJob::add_nodes(const shm::Roster& roster) {
  std::vector<const shm::NodeInfo*> infos;
  std::vector<NodeEntry> added;
  // Nodes are numbered in the order of their lowest ranks.
  for (const shm::RankInfo& rank : roster.ranks) {
    if (index(rank.node) < infos.size()) continue;
    const auto& info = roster.nodes[index(rank.node)];
    const NodeEntry* known = find_node(info->id);
    infos.push_back(known != nullptr ? known->info.get() : info.get());
    if (known != nullptr) continue;
    added.push_back({info, rank.user});
    hash_of_nodes_ ^= info->id.words[0];
  }
  if (added.empty()) return infos;
  std::ranges::move(added, std::back_inserter(nodes_));
  std::ranges::sort(nodes_, [](const auto& a, const auto& b) { return a.info->id < b.info->id; });
  return infos;
}

void LocalJob::forget_nodes_without_ranks() {
  std::unordered_set<const shm::NodeInfo*> used;
  for (const RankEntry& rank : ranks_) used.insert(rank.node);
  std::erase_if(nodes_, [&](const NodeEntry& it) {
    if (used.contains(it.info.get()) || it.info->id == services_.self) return false;
    hash_of_nodes_ ^= it.info->id.words[0];
    return true;
  });
}

void LocalJob::remove(JobGroup& group) {
  for (const Node node : group.neighbours())
    past_neighbours_.insert(group.roster().info_of(node).id);
  std::erase(groups_, &group);
}

std::set<Token> LocalJob::neighbours() const {
  std::set<Token> all = past_neighbours_;
  for (const JobGroup* group : groups_) {
    for (const Node node : group->neighbours()) all.insert(group->roster().info_of(node).id);
  }
  std::erase_if(all, [this](const Token& id) { return find_node(id) == nullptr; });
  return all;
}

void LocalJob::catch_up() {
  const Time now = Clock::now();
  // The list is copied, because a group that shrinks adds its successor.
  for (JobGroup* group : std::vector(groups_)) group->catch_up(now);
}

void LocalJob::set_join(Member& member, std::int32_t rank, shm::JoinWait wait) {
  const Time now = Clock::now();
  const Duration age = std::clamp(Duration(wait.age), Duration(), now - created_);
  wait.group = plain(wait.group.substr(0, shm::kMaxNameBytes));
  joins_.try_emplace(&member, Join{rank, now - age}).first->second.wait = std::move(wait);
}

// A rank's death fails all of its groups alike, and one entry stands for them all.
void LocalJob::add_failure(const StatusError& error, const std::vector<std::int32_t>& victims,
                           Time since) {
  constexpr std::size_t kMaxFailures = 64;
  auto known = std::ranges::find_if(failures_, [&](const Failure& it) {
    return it.error.status == error.status && it.error.culprit == error.culprit && it.when >= since;
  });
  const Time now = Clock::now();
  if (known == failures_.end()) {
    if (failures_.size() == kMaxFailures) {
      // The first failure of many is the one that matters.
      if (failures_.front().when >= since) return;
      failures_.erase(failures_.begin());
    }
    known = failures_.insert(failures_.end(), {error, now});
  }
  // The error that a call has got names a group that was in use.
  if (known->victims.empty() && !victims.empty()) known->error = error;
  known->victims.insert(victims.begin(), victims.end());
}

bool LocalJob::is_at(const Token& node, std::uint32_t user) const {
  const NodeEntry* found = find_node(node);
  return found != nullptr && found->user == user;
}

bool LocalJob::is_here(std::int32_t global_rank) const {
  const auto found = std::ranges::lower_bound(ranks_, global_rank, {}, &RankEntry::rank);
  return found != ranks_.end() && found->rank == global_rank && found->node->id == services_.self;
}

void LocalJob::send(const Token& node, decltype(ForJob::message) message) const {
  const NodeEntry* found = find_node(node);
  if (found == nullptr) return;
  services_.network.send_to_job(node, {info_.id, user_, found->user, std::move(message)});
}

bool LocalJob::is_among_first(std::size_t nodes) const {
  std::set<const shm::NodeInfo*> earlier;
  for (auto it = ranks_.begin(); it != ranks_.end() && it->node->id != services_.self; ++it) {
    earlier.insert(it->node);
    if (earlier.size() == nodes) return false;
  }
  return true;
}

shm::JobStatus LocalJob::status(Purpose purpose) const {
  const Time now = Clock::now();
  shm::JobStatus status{info_, user_, (now - created_).count(), now.time_since_epoch().count()};
  status.nodes.push_back(own_status(purpose));
  std::unordered_map<const shm::NodeInfo*, std::size_t> places;
  for (const auto& [rank, pid, node] : ranks_) {
    if (node->id == services_.self) continue;
    const auto [place, is_new] = places.emplace(node, status.nodes.size());
    if (is_new) status.nodes.push_back({node->id, node->host});
    status.nodes[place->second].ranks.push_back({rank, pid});
  }
  return status;
}

shm::JobNode LocalJob::own_status(Purpose purpose) const {
  const Time now = Clock::now();
  const shm::NodeInfo* self = find_node(services_.self)->info.get();
  shm::JobNode own{self->id, self->host, Presence::kAnswered};
  for (const auto& [rank, pid, node] : ranks_) {
    if (node == self) own.ranks.push_back({rank, pid});
  }
  for (const NodeEntry& node : nodes_) {
    const std::optional<PeerState> peer = services_.network.peer_state(node.info->id);
    if (peer && peer->is_silent && !peer->is_lost) own.silent_links.push_back(node.info->id);
  }
  add_groups(own, purpose, now);
  add_processes(own);
  for (const auto& [member, join] : joins_) {
    const auto rank = std::ranges::find(own.ranks, join.rank, &shm::JobRank::rank);
    if (rank == own.ranks.end()) continue;
    rank->join = join.wait;
    rank->join->age = (now - join.since).count();
  }
  for (const Failure& it : failures_) {
    own.failures.push_back(
        {it.error, (now - it.when).count(), {it.victims.begin(), it.victims.end()}});
  }
  return own;
}

void LocalJob::add_groups(shm::JobNode& own, Purpose purpose, Time now) const {
  const bool is_for_user = purpose == Purpose::kStatus || purpose == Purpose::kReport;
  std::vector<const GroupStats*> all_stats;
  for (const JobGroup* group : groups_) {
    all_stats.push_back(group->stats().get());
    own.groups.push_back(
        group->stats()->part(group->own_view(now, /*with_links=*/is_for_user), now));
  }
  for (const auto& past : services_.history.of(user_)) {
    if (past->job().id != info_.id || past->created() < created_) continue;
    all_stats.push_back(past.get());
    own.groups.push_back(part_of_past_group(*past, now));
  }

  std::vector<std::pair<const GroupStats*, shm::GroupPart*>> groups;
  for (std::size_t i = 0; i < all_stats.size(); ++i) {
    shm::GroupPart& part = own.groups[i];
    groups.emplace_back(all_stats[i], &part);
    if (is_for_user) all_stats[i]->add_recent_waits(part, now);
    // A job that has made a new group has got over its earlier failures.
    for (shm::RankStatus& rank : part.view.ranks) {
      std::erase_if(rank.waits, [&](const shm::Wait& it) {
        return it.since_failure && *it.since_failure > (now - last_joined_).count();
      });
    }
  }
  if (purpose == Purpose::kReport) {
    add_traces(std::move(groups), nodes_.size(), std::max<std::size_t>(own.ranks.size(), 1));
  }
}

void LocalJob::add_processes(shm::JobNode& own) const {
  struct Process {
    pid_t pid = 0;
    bool is_busy = false;
    bool is_waiting = false;
  };
  std::map<std::int32_t, Process> attached;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const shm::GroupPart& part = own.groups[i];
    for (std::size_t local_rank = 0; local_rank < part.view.ranks.size(); ++local_rank) {
      const Member* member = groups_[i]->member(local_rank);
      if (member == nullptr) continue;
      const shm::RankStatus& status = part.view.ranks[local_rank];
      Process& process = attached[part.global_rank(status.rank)];
      process.pid = member->pid();
      process.is_busy |= status.last && status.last->age < kBusyWithin;
      process.is_waiting |= status.waiter == shm::Waiter::kForeground;
    }
  }
  int with_threads = 0;
  for (shm::JobRank& rank : own.ranks) {
    const auto found = attached.find(rank.rank);
    rank.is_gone = found == attached.end();
    if (rank.is_gone || found->second.is_busy || found->second.pid == 0) continue;
    const Process& process = found->second;
    const bool reads_threads = !process.is_waiting && with_threads++ < kMaxRanksWithThreads;
    rank.state = process_state(process.pid, reads_threads ? kMaxThreadsPerRank : 0);
  }
}

// A node where the job has ended may still have its last calls.
void LocalJob::mark_awaited(shm::JobStatus& status, Purpose purpose) const {
  std::unordered_set<Token, Token::Hash> running;
  std::unordered_set<Token, Token::Hash> out_of_sight;
  for (const JobGroup* group : groups_) {
    const auto& nodes = group->roster().nodes;
    const bool is_large = group->neighbours().size() + 1 < nodes.size();
    for (std::size_t node = 0; node < nodes.size() && running.size() < nodes_.size(); ++node) {
      if (group->runs_on(static_cast<Node>(node))) running.insert(nodes[node]->id);
      if (is_large && purpose == Purpose::kReport) out_of_sight.insert(nodes[node]->id);
    }
  }
  for (shm::JobNode& node : std::span(status.nodes).subspan(1)) {
    const std::optional<PeerState> peer = services_.network.peer_state(node.id);
    const bool may_have_calls =
        purpose == Purpose::kReport && (peer || out_of_sight.contains(node.id));
    if ((may_have_calls || running.contains(node.id)) && !(peer && peer->is_lost)) {
      node.presence = Presence::kSilent;
    }
  }
}

}  // namespace huddle::daemon
