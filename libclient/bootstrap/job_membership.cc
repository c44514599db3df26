#include "libclient/bootstrap/job_membership.h"

#include <algorithm>
#include <optional>
#include <unordered_set>

namespace huddle::client {
namespace {

using GlobalRanks = JobMembership::GlobalRanks;

GlobalRanks global_ranks_in(const shm::Roster& roster, std::span<const std::uint64_t> process_ids) {
  GlobalRanks ranks;
  for (std::size_t rank = 0; rank < std::min(process_ids.size(), roster.ranks.size()); ++rank) {
    const auto [place, is_new] =
        ranks.emplace(process_ids[rank], roster.global_rank(static_cast<shm::Rank>(rank)));
    if (!is_new) place->second = kNobody;
  }
  return ranks;
}

/// The processes' ranks in the job, if each has one.
std::optional<std::vector<std::int32_t>> look_up(const GlobalRanks& job,
                                                 std::span<const std::uint64_t> process_ids) {
  std::vector<std::int32_t> ranks;
  for (const std::uint64_t process : process_ids) {
    const auto found = job.find(process);
    if (found == job.end() || found->second == kNobody) return std::nullopt;
    ranks.push_back(found->second);
  }
  return ranks;
}

/// The global ranks that the group gives to processes which the job does not know.
std::unordered_set<std::int32_t> ranks_of_newcomers(const GlobalRanks& job,
                                                    const GlobalRanks& group) {
  std::unordered_set<std::int32_t> ranks;
  for (const auto& [process, rank] : group) {
    if (!job.contains(process)) ranks.insert(rank);
  }
  return ranks;
}

bool fits(const GlobalRanks& job, const GlobalRanks& group, bool may_replace) {
  for (const auto& [process, rank] : group) {
    const auto known = job.find(process);
    if (known != job.end() && known->second != rank && known->second != kNobody) return false;
  }
  const std::unordered_set<std::int32_t> wanted = ranks_of_newcomers(job, group);
  return may_replace || wanted.empty() ||
         std::ranges::none_of(job, [&](const auto& it) { return wanted.contains(it.second); });
}

}  // namespace

std::vector<std::shared_ptr<const JobMembership>> KnownJobs::newest_of_each() const {
  std::vector<std::shared_ptr<const JobMembership>> found;
  std::unordered_set<std::uint64_t> seen;
  for (auto it = memberships_.rbegin(); it != memberships_.rend(); ++it) {
    auto membership = it->lock();
    if (membership && seen.insert(membership->job.id).second)
      found.push_back(std::move(membership));
  }
  return found;
}

void KnownJobs::adopt(shm::Roster& roster, std::span<const std::uint64_t> process_ids,
                      JobLatitude latitude) const {
  const GlobalRanks group = global_ranks_in(roster, process_ids);
  for (const auto& known : newest_of_each()) {
    const GlobalRanks& job = *known->global_ranks;
    if (!fits(job, group, latitude.may_replace)) {
      const auto ranks = latitude.may_renumber ? look_up(job, process_ids) : std::nullopt;
      if (!ranks || group.size() != process_ids.size()) continue;
      roster.global_ranks = *ranks;
    }
    roster.job.id = known->job.id;
    roster.job.name = known->job.name;
    roster.job.identity = known->job.identity;
    return;
  }
}

std::optional<std::uint64_t> KnownJobs::find(std::uint64_t process_id, std::int32_t global_rank,
                                             std::optional<std::size_t> size) const {
  for (const auto& known : newest_of_each()) {
    const GlobalRanks& job = *known->global_ranks;
    const auto own = job.find(process_id);
    if (own != job.end() && own->second == global_rank && size.value_or(job.size()) == job.size()) {
      return known->job.id;
    }
  }
  return std::nullopt;
}

void KnownJobs::add(const std::shared_ptr<JobMembership>& membership, const shm::Roster& roster,
                    std::span<const std::uint64_t> process_ids) {
  membership->job = roster.job;
  GlobalRanks group = global_ranks_in(roster, process_ids);
  for (const auto& known : newest_of_each()) {
    if (known->job.id != roster.job.id) continue;
    const std::unordered_set<std::int32_t> taken = ranks_of_newcomers(*known->global_ranks, group);
    if (taken.empty()) {
      membership->global_ranks = known->global_ranks;
      break;
    }
    for (const auto& entry : *known->global_ranks) {
      if (!taken.contains(entry.second)) group.insert(entry);
    }
  }
  if (!membership->global_ranks) {
    membership->global_ranks = std::make_shared<const GlobalRanks>(std::move(group));
  }
  std::erase_if(memberships_, [](const auto& it) { return it.expired(); });
  memberships_.push_back(membership);
}

}  // namespace huddle::client
