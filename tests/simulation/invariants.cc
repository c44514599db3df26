// What must hold of a whole job once it has ended, whatever faults have hit it.
#include <algorithm>

#include "tests/simulation/job.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;

/// What the daemons have added to the metric huddle_lane_operations_total.
std::uint64_t lane_calls_counted = 0;
std::uint64_t lane_p2p_counted = 0;

bool says(const std::optional<StatusError>& error, std::string_view words) {
  return error && error->message.find(words) != std::string::npos;
}

bool is_outnumbered(const Rank& rank) { return says(rank.refusal(), "has no majority"); }

}  // namespace

// The linker puts this in place of Metrics::record_lane_calls.
void record_lane_calls(metrics::Metrics*, shm::Op, std::size_t,
                       const shm::CallSums&) asm("__wrap_" RECORD_LANE_CALLS);
void record_lane_calls(metrics::Metrics* /*metrics*/, shm::Op op, std::size_t /*size_class*/,
                       const shm::CallSums& calls) {
  (is_p2p(op) ? lane_p2p_counted : lane_calls_counted) += calls.calls();
}

void Job::check() {
  for (const Rank& rank : ranks_) {
    rank.check_buffers();
    outcome_.recovered += rank.has_succeeded() && rank.memberships().size() > 1 ? 1 : 0;
    outcome_.outnumbered += is_outnumbered(rank) ? 1 : 0;
  }
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    // A Process never destroys the clients of a dead daemon, so their charges stay.
    if (program_ && !nodes_[node]) continue;
    for (const auto resource :
         {daemon::Resource::kMemory, daemon::Resource::kGroups, daemon::Resource::kCalls}) {
      require(accounts_[node].used(resource) == 0, "something is still charged");
    }
  }

  if (is_delayed_only() && program_ && program_->mismatch() != nullptr) {
    check_mismatch();
  } else if (is_delayed_only()) {
    for (const Rank& rank : ranks_) {
      require(rank.has_succeeded() && rank.memberships().size() == 1,
              "a mere delay has failed the group");
    }
    const auto resets = [](const Fault& it) { return it.kind == kResetLink; };
    if (std::ranges::any_of(injected_, resets)) outcome_.note("success through resets");
    if (program_ && nodes_.size() == 1) check_lane_use();
  }
  if (program_) note_faults();
  if (lane_calls_counted > shm::kTimingRingSize)
    outcome_.note("more lane calls than timing records");
  check_no_split_brain();
  check_majority();
  check_deaths();
  if (may_split_) return;
  check_agreement();
  if (injected_.size() == 1) check_blame();
}

// Of any two groups in which a call has succeeded, one was shrunk from the other. The exception is
// a group whose daemons have all died, because no surviving daemon can know of it.
void Job::check_no_split_brain() const {
  std::vector<std::span<const Rank::Membership>> lineages;
  for (const Rank& rank : ranks_) {
    for (std::size_t generation = 0; generation < rank.memberships().size(); ++generation) {
      const Rank::Membership& it = rank.memberships()[generation];
      const auto has_daemon = [&](int member) {
        return nodes_[node_of(static_cast<std::size_t>(member))] != nullptr;
      };
      if (it.has_completed_a_collective && std::ranges::any_of(it.members, has_daemon)) {
        lineages.emplace_back(rank.memberships().data(), generation + 1);
      }
    }
  }
  for (const auto& a : lineages) {
    for (const auto& b : lineages) {
      const std::size_t last = std::min(a.size(), b.size()) - 1;
      require(a[last].group == b[last].group, "two groups have both gone on");
    }
  }
}

// After one lasting partition of a job that was running, the larger side goes on.
void Job::check_majority() const {
  const auto was_running = [](const Rank& it) {
    return !it.memberships().empty() && it.memberships().front().failure;
  };
  if (injected_.size() != 1 || injected_.front().kind != kPartition ||
      injected_.front().length < 20s || !std::ranges::all_of(ranks_, was_running)) {
    return;
  }
  std::size_t with_rank_0 = 0;
  const auto is_with_rank_0 = [&](std::size_t rank) {
    return side_[node_of(rank)] == side_[node_of(0)];
  };
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank)
    with_rank_0 += is_with_rank_0(rank) ? 1 : 0;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const bool wins = is_with_rank_0(rank) == (2 * with_rank_0 >= ranks_.size());
    require(
        wins ? rank_at(rank).has_succeeded() : is_outnumbered(rank_at(rank)), "rank ", rank,
        wins ? " is in the majority, yet did not go on" : " was not told that it is outnumbered");
  }
}

void Job::check_deaths() const {
  const auto kills = [](const Fault& it) { return it.kind == kKill || it.kind == kKillDaemon; };
  if (std::ranges::any_of(injected_, kills)) return;
  for (const Rank& rank : ranks_) {
    const auto tells_of_death = [](const Rank::Membership& it) { return says(it.failure, "died"); };
    require(
        !says(rank.refusal(), "died") && std::ranges::none_of(rank.memberships(), tells_of_death),
        "something is said to have died, though nothing has");
  }
}

void Job::check_agreement() const {
  const auto kills_daemon = [](const Fault& it) { return it.kind == kKillDaemon; };
  const auto has_joined = [](const Rank& it) { return !it.memberships().empty(); };
  const auto was_refused = [](const Rank& it) { return it.memberships().empty() && it.refusal(); };
  // Node 0's daemon may die when it has told only some nodes to start.
  require(std::ranges::any_of(injected_, kills_daemon) ||
              std::ranges::none_of(ranks_, has_joined) || std::ranges::none_of(ranks_, was_refused),
          "a join has succeeded on some ranks only");
  const Rank* longest = nullptr;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = rank_at(rank);
    if (victims_.contains(rank) || it.memberships().empty()) continue;
    require(it.has_succeeded(), "rank ", rank, " met no fault, yet did not survive");
    for (std::size_t generation = 0;
         longest != nullptr &&
         generation < std::min(it.memberships().size(), longest->memberships().size());
         ++generation) {
      require(it.memberships()[generation].members == longest->memberships()[generation].members,
              "survivors disagree");
    }
    if (longest == nullptr || it.memberships().size() > longest->memberships().size())
      longest = &it;
  }
}

void Job::check_blame() const {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = rank_at(rank);
    if (victims_.contains(rank) || it.memberships().empty() || !it.memberships().front().failure)
      continue;
    require(may_be_blamed(*it.memberships().front().failure), "rank ", rank,
            " blames a rank that is innocent");
  }
}

bool Job::may_be_blamed(const StatusError& error) const {
  const auto culprit = static_cast<std::size_t>(error.culprit);
  if (victims_.contains(culprit)) return true;
  if (!program_) return false;
  if (error.status == HUDDLE_ERROR_MISMATCH) return program_->mismatch() != nullptr;
  // A rank gets the error for its bad argument at once, and may leave while that call still waits
  // for the victim.
  if (says(error, "has left the group, after")) {
    const Program::Step& last = program_->steps.back();
    return last.error == Program::Error::kBadArgument && last.erring_rank == culprit;
  }
  if (!program_->has_sends()) return false;

  // Sends and receives involve two ranks only, so a rank may hear of the victim at second hand.
  const bool has_victim_left = injected_.front().kind == kLeave;
  if (error.culprit == kNobody) {
    return says(error, "no rank has sent") || (has_victim_left && says(error, "every other rank"));
  }
  if (error.status == HUDDLE_ERROR_ABORTED) {
    // The culprit has lost a send or a collective to the victim's leaving, and is shrinking.
    return has_victim_left && says(error, "is shrinking");
  }
  // The culprit is late because it is waiting for the victim itself.
  const std::vector<std::size_t>& begun = steps_begun_when_stalled_;
  return error.status == HUDDLE_ERROR_TIMEOUT && !begun.empty() &&
         begun[culprit] < std::ranges::max(begun);
}

void Job::check_mismatch() const {
  const Program::Step& step = *program_->mismatch();
  for (const Rank& rank : ranks_) {
    require(rank.has_succeeded() && rank.memberships().size() == 2 &&
                rank.memberships().back().members.size() == ranks_.size(),
            "the ranks did not all go on after a mismatch");
    const StatusError& error = *rank.memberships().front().failure;
    // Of two ranks that disagree on a collective, or on the count between them, neither is the odd
    // one out.
    const bool has_culprit =
        step.collective == nullptr ||
        (ranks_.size() > 2 &&
         (step.unevenness == 0 || step.collective->kind != Program::Collective::kAlltoall));
    require(error.status == HUDDLE_ERROR_MISMATCH &&
                (!has_culprit || error.culprit == static_cast<int>(step.erring_rank)),
            "a mismatch was reported as: ", error.message);
  }
  outcome_.note(step.collective != nullptr ? "mismatched collective" : "mismatched send");
}

// The daemon's count shows which calls took the lane, and that it has accounted for each just once.
void Job::check_lane_use() const {
  const std::vector<const Program::Step*> steps = program_->lane_steps();
  require(lane_calls_counted == steps.size(), "the daemon counted ", lane_calls_counted,
          " calls in the lane, not ", steps.size());
  std::size_t messages = 0;
  for (const Program::Step& step : program_->steps) {
    for (const Program::Traffic& traffic : step.traffic) messages += traffic.senders.size();
  }
  const bool is_on = program_->rank_without_lane >= ranks_.size();
  require(lane_p2p_counted == (is_on ? 2 * messages : 0), "the daemon counted ", lane_p2p_counted,
          " sends and receives in the lane, for ", messages, " messages");
  if (!is_on) outcome_.note("lane off");
  for (const Program::Step* step : steps) {
    const std::size_t bytes = program_->bytes_of(*step);
    outcome_.note(concat(step->collective->name, step->unevenness != 0 ? "v" : "", " in the lane"));
    outcome_.note(bytes <= shm::LaneHeader::kInlineBytes ? "lane call within its headers"
                  : bytes <= 256 << 10                   ? "lane call of one chunk"
                  : bytes <= 1 << 20                     ? "lane call of a few chunks"
                                                         : "lane call that reuses its slots");
  }
  if (!steps.empty() && steps.size() < program_->steps.size())
    outcome_.note("both paths in one group");
}

// Notes the errors that show that faults have hit ranks in the middle of their calls.
void Job::note_faults() const {
  for (const Rank& rank : ranks_) {
    if (rank.memberships().empty()) continue;
    const std::optional<StatusError>& error = rank.memberships().front().failure;
    for (const char* words : {"died", "exited", "aborted", "frozen", "cannot be reached",
                              "has not called it", "stopped in mid-call", "with tag"}) {
      if (!says(error, words) || error->status == HUDDLE_ERROR_MISMATCH) continue;
      const bool is_p2p = says(error, "send to") || says(error, "recv from");
      outcome_.note(concat(is_p2p ? "p2p error: " : "collective error: ", words));
    }
  }
}

}  // namespace huddle::simulation
