#include "libclient/bootstrap/join_params.h"

#include <algorithm>

#include "libclient/call/arguments.h"
#include "libclient/process/environment.h"

namespace huddle::client {
namespace {

void check_length(const std::string& text, const char* what) {
  if (text.size() <= shm::kMaxNameBytes) return;
  reject(what, " has ", text.size(), " bytes, but the limit is ", shm::kMaxNameBytes);
}

Membership membership_of(const huddle_join_options& options) {
  if (options.size == 0 && options.members != nullptr) reject("members were given, but no size");
  const auto [rank, size] =
      options.size == 0 ? membership_from_launcher() : Membership{options.rank, options.size};
  if (options.rank != 0 && options.rank != rank) {
    reject("the rank is given as ", options.rank, " with no size, but the launcher's is ", rank);
  }
  if (size < 1 || size > shm::kMaxRanks) {
    reject("the group size (WORLD_SIZE) is ", size, ", but must be 1 to ", shm::kMaxRanks);
  }
  if (rank < 0 || rank >= size) {
    reject("the rank (RANK) is ", rank, ", but a group of ", size, " has ranks 0 to ", size - 1);
  }
  return {rank, size};
}

std::uint64_t flags_of(const huddle_join_options& options) {
  constexpr std::uint64_t kPartials = HUDDLE_JOIN_WIDE_PARTIALS | HUDDLE_JOIN_NARROW_PARTIALS;
  constexpr std::uint64_t kKnown = HUDDLE_JOIN_EAGER_LINKS | HUDDLE_JOIN_ALLOW_MINORITY | kPartials;
  if ((options.flags & ~kKnown) != 0) reject("the flags ", options.flags & ~kKnown, " are unknown");
  if ((options.flags & kPartials) == kPartials) {
    reject("the flags ask for both wide and narrow partials");
  }
  return (options.flags & kPartials) != 0 ? options.flags : options.flags | default_partials();
}

/// Returns an empty list if every rank equals its global rank.
std::vector<std::int32_t> global_ranks_of(const huddle_join_options& options) {
  if (options.members == nullptr) return {};
  std::vector<std::int32_t> members(options.members, options.members + options.size);
  std::vector<std::int32_t> sorted = members;
  std::ranges::sort(sorted);
  if (sorted.front() < 0) reject("the members include ", sorted.front());
  if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
    reject("the members include ", *twice, " twice");
  }
  if (members == sorted && sorted.back() == options.size - 1) members.clear();
  return members;
}

void identify_job(JoinParams& params, const huddle_join_options& options) {
  const bool is_subgroup = params.history.is_subgroup(params.size, params.global_ranks);
  JobIdentity job = job_identity(is_subgroup ? 0 : params.size);
  // Earlier worlds count only if members are given. A group without them may connect two jobs, each
  // with a world of its own.
  if (options.members != nullptr) {
    const int highest = *std::max_element(options.members, options.members + params.size);
    for (const History::World& world : params.history.worlds) {
      if (highest >= world.size) continue;
      params.knows_its_members |= world.rank == params.global_rank();
      if (!job.is_of_one_run) job = job_identity(world.size);
    }
  }
  if (options.job != nullptr) job = {options.job, /*is_of_one_run=*/true};
  params.job = job.name;
  params.job_is_one_run = job.is_of_one_run;
  check_length(params.job, "the job's identity (HUDDLE_JOB)");
  params.new_job = {
      .name = job_name().substr(0, shm::kMaxNameBytes),
      .identity = params.job,
      .warn_after_ms = named_warn_after_ms().value_or(shm::JobInfo::kDefaultWarnAfterMs)};
  // A world numbers its job.
  params.latitude = {.may_renumber = options.members == nullptr && params.group != "world",
                     .may_replace = params.is_growing};
}

}  // namespace

void fill_join_params(JoinParams& params, const huddle_join_options& options) {
  check_length(params.group, "the name");
  const auto [rank, size] = membership_of(options);
  params.rank = rank;
  params.size = size;
  params.global_ranks = global_ranks_of(options);
  params.flags = flags_of(options);
  const std::int64_t weight = options.weight != 0 ? options.weight : default_weight();
  if (weight < 1 || weight > shm::kMaxWeight) {
    reject("the weight (HUDDLE_WEIGHT) is ", weight, ", but must be 1 to ", shm::kMaxWeight);
  }
  params.weight = static_cast<std::uint32_t>(weight);
  identify_job(params, options);
  params.process = Process::self();
  if (!params.is_growing) {
    params.own_job = params.history.jobs.find(
        params.process.id(), params.global_rank(),
        options.members != nullptr ? std::nullopt : std::optional<std::size_t>(size));
  }
  params.timeout_ms = options.timeout_ms != 0 ? options.timeout_ms : default_timeout_ms();
  params.deadline = deadline_after(Clock::now(), params.timeout_ms);
}

}  // namespace huddle::client
