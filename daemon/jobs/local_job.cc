#include "daemon/jobs/local_job.h"

#include <algorithm>
#include <set>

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
  bool has_moved_a_rank = false;
  for (std::size_t rank = 0; rank < roster.ranks.size(); ++rank) {
    const shm::RankInfo& info = roster.ranks[rank];
    const shm::NodeInfo& node = roster.nodes[index(info.node)];
    const auto [entry, is_new] =
        ranks_.try_emplace(roster.global_rank(static_cast<shm::Rank>(rank)));
    has_moved_a_rank |= !is_new && entry->second.node != node.id;
    entry->second = {node.id, info.pid};
    if (!nodes_.contains(node.id)) nodes_[node.id] = {node.host, info.user};
  }
  if (!has_moved_a_rank) return;
  std::set<Token> used{services_.self};
  for (const auto& [number, rank] : ranks_) used.insert(rank.node);
  std::erase_if(nodes_, [&](const auto& it) { return !used.contains(it.first); });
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
  const auto found = nodes_.find(node);
  return found != nodes_.end() && found->second.user == user;
}

void LocalJob::send(const Token& node, decltype(ForJob::message) message) const {
  const auto found = nodes_.find(node);
  if (found == nodes_.end()) return;
  services_.network.send_to_job(node, {info_.id, user_, found->second.user, std::move(message)});
}

std::uint64_t LocalJob::hash_of_nodes() const {
  std::uint64_t hash = 0;
  for (const auto& [id, node] : nodes_) hash ^= id.words[0];
  return hash;
}

std::size_t LocalJob::own_place() const {
  std::set<Token> earlier;
  for (auto it = ranks_.begin(); it != ranks_.end() && it->second.node != services_.self; ++it) {
    earlier.insert(it->second.node);
  }
  return earlier.size();
}

shm::JobStatus LocalJob::status(Purpose purpose) const {
  const Time now = Clock::now();
  shm::JobStatus status{info_, user_, (now - created_).count(), now.time_since_epoch().count()};
  std::map<Token, std::size_t> places;
  const auto node_for = [&](const Token& id) -> shm::JobNode& {
    const auto [place, is_new] = places.emplace(id, status.nodes.size());
    if (is_new) status.nodes.push_back({id, nodes_.at(id).host});
    return status.nodes[place->second];
  };
  node_for(services_.self).presence = Presence::kAnswered;
  for (const auto& [number, rank] : ranks_) node_for(rank.node).ranks.push_back({number, rank.pid});

  shm::JobNode& own = status.nodes.front();
  for (const auto& [id, node] : nodes_) {
    const std::optional<PeerState> peer = services_.network.peer_state(id);
    if (peer && peer->is_silent) own.silent_links.push_back(id);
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
  return status;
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
  std::set<Token> running;
  for (const JobGroup* group : groups_) {
    const std::vector<shm::NodeInfo>& nodes = group->roster().nodes;
    for (std::size_t node = 0; node < nodes.size() && running.size() < nodes_.size(); ++node) {
      if (group->runs_on(static_cast<Node>(node))) running.insert(nodes[node].id);
    }
  }
  for (shm::JobNode& node : std::span(status.nodes).subspan(1)) {
    if ((purpose == Purpose::kReport || running.contains(node.id)) &&
        services_.network.peer_state(node.id)) {
      node.presence = Presence::kSilent;
    }
  }
}

}  // namespace huddle::daemon
