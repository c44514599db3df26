#include "tests/simulation/schedule.h"

#include <algorithm>
#include <set>

#include "tests/simulation/scripted_rank.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxRanks = 8;
/// A job that takes longer has hung. This allows several timeouts in a row for each fault.
constexpr auto kMaxJobTime = 120s;

enum FaultKind {
  kKill,
  kLeave,
  kAbort,
  kStop,
  kKillDaemon,
  kFreeze,
  kPartition,
  kCut,
  kResetLink,
  kResetControl,
  kReject,
  kFaultKinds
};

constexpr std::array<const char*, kFaultKinds> kFaultNames{
    "kill rank",
    "leave rank",
    "abort rank",
    "stop rank",
    "kill the daemon of rank",
    "freeze the daemon of rank",
    "partition off the side of rank",
    "cut one path of rank",
    "reset a link of rank",
    "reset a control connection of rank",
    "have a firewall refuse callers of rank"};

/// All schedules reuse these segments, because mapping one takes longer than most schedules run.
std::shared_ptr<const shm::Mapping> memory_of(std::size_t rank) {
  static std::array<std::shared_ptr<const shm::Mapping>, kMaxRanks> all;
  if (!all[rank]) {
    all[rank] = std::make_shared<shm::Mapping>(
        shm::create_segment("rank", Script::kMaxWords * Script::kMaxPending * 4));
  }
  return all[rank];
}

Script make_script() {
  constexpr std::array kAlgorithms{HUDDLE_ALGORITHM_AUTO, HUDDLE_ALGORITHM_RING_CHUNKED,
                                   HUDDLE_ALGORITHM_RECURSIVE_DOUBLING,
                                   HUDDLE_ALGORITHM_HALVING_DOUBLING};
  constexpr std::array<std::size_t, 8> kScales{1,    10,   10,     1000,
                                               1000, 1000, 30'000, Script::kMaxWords};
  Script script;
  for (std::size_t i = 0, calls = 2 + pick(4); i < calls; ++i) {
    script.sums.push_back(
        {pick(kScales[pick(kScales.size())]), kAlgorithms[pick(kAlgorithms.size())]});
  }
  return script;
}

bool says(const std::optional<StatusError>& error, std::string_view words) {
  return error && error->message.find(words) != std::string::npos;
}

bool is_outnumbered(const ScriptedRank& rank) { return says(rank.refusal(), "has no majority"); }

enum class FaultTarget : std::uint8_t { kAnywhere, kShrink };

class Job {
 public:
  Job(Outcome& outcome, FaultTarget target);
  void run_to_end();
  void check();
  void describe_ranks();

 private:
  struct Fault {
    FaultKind kind;
    std::size_t rank;
    /// How many busy steps after the previous fault, or after the start, this one is injected.
    std::size_t steps;
    /// How long it lasts, if it is a stop, a freeze, a partition or a cut.
    Duration length;
  };

  std::size_t node_of(std::size_t rank) const { return index(roster_.ranks[rank].node); }
  void plan_faults(FaultTarget target);
  bool step();
  void inject(const Fault& fault);
  void cut(std::size_t a, std::size_t b, Duration length);
  void partition(std::size_t node, Duration length);
  void check_no_split_brain() const;
  void check_majority() const;
  void check_deaths() const;
  void check_agreement() const;
  void check_blame() const;

  Outcome& outcome_;
  const Script script_ = make_script();
  daemon::Account account_{0, {}};
  Network network_;
  shm::Roster roster_{.secret = Token::random(), .name = "job"};
  std::deque<ScriptedRank> ranks_;
  std::vector<std::unique_ptr<Node>> nodes_;
  bool others_started_ = false;

  std::deque<Fault> planned_;
  std::vector<Fault> injected_;
  std::vector<Time> rank_resumes_;
  std::vector<Time> node_resumes_;
  std::multimap<Time, std::pair<int, int>> cut_ends_;
  /// The ranks that a fault has hit, directly or through their node.
  std::set<std::size_t> victims_;
  /// Whether some fault may have made live nodes lose contact with each other.
  bool may_split_ = false;
  /// For each node, whether the last partition put it on the same side as the victim.
  std::vector<bool> side_;
};

Job::Job(Outcome& outcome, FaultTarget target)
    : outcome_(outcome), nodes_(1 + pick(5)), node_resumes_(nodes_.size()) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i] = std::make_unique<Node>(network_, static_cast<int>(i));
  }
  const std::size_t size =
      std::max<std::size_t>(2, nodes_.size() + pick(kMaxRanks - nodes_.size() + 1));
  outcome_.text = "ranks on nodes";
  for (std::size_t rank = 0; rank < size; ++rank) {
    std::unique_ptr<Node>& node = nodes_[rank < nodes_.size() ? rank : pick(nodes_.size())];
    roster_.add(node->info, static_cast<std::int32_t>(rank), 0);
    ranks_.emplace_back(node, account_, script_, static_cast<int>(rank), memory_of(rank));
    outcome_.text += concat(" ", node_of(rank));
  }
  rank_resumes_.resize(size);
  plan_faults(target);
  ranks_.front().join(roster_);
}

void Job::plan_faults(FaultTarget target) {
  const auto add = [this](FaultKind kind, std::size_t max_steps) {
    constexpr std::array<Duration, 4> kLengths{300ms, 4s, 8s, 20s};
    planned_.push_back({kind, pick(ranks_.size()), pick(pick(2) == 0 ? 60 : max_steps),
                        kLengths[pick(kLengths.size())]});
  };
  if (target == FaultTarget::kAnywhere) {
    for (std::size_t left = pick(4); left != 0; --left)
      add(static_cast<FaultKind>(pick(kFaultKinds)), 400);
    return;
  }
  planned_.push_back({pick(2) == 0 ? kAbort : kKill, pick(ranks_.size()), 30 + pick(60), 20s});
  constexpr std::array kNodeFaults{kKillDaemon,   kResetControl, kReject,
                                   kResetControl, kFreeze,       kCut};
  for (std::size_t left = 1 + pick(2); left != 0; --left)
    add(kNodeFaults[pick(kNodeFaults.size())], 200);
}

void Job::cut(std::size_t a, std::size_t b, Duration length) {
  const std::pair path{static_cast<int>(a), static_cast<int>(b)};
  if (a == b) return;
  network_.set_cut(path.first, path.second, true);
  cut_ends_.emplace(Clock::now() + length, path);
}

void Job::partition(std::size_t node, Duration length) {
  side_.assign(nodes_.size(), false);
  side_[node] = true;
  if (pick(2) == 0) side_[pick(nodes_.size())] = true;
  for (std::size_t a = 0; a < nodes_.size(); ++a) {
    outcome_.text += side_[a] ? concat(", with node ", a) : "";
    for (std::size_t b = 0; b < nodes_.size(); ++b) {
      if (side_[a] && !side_[b]) cut(a, b, length);
    }
  }
}

void Job::inject(const Fault& fault) {
  const std::size_t node = node_of(fault.rank);
  ScriptedRank& rank = ranks_[fault.rank];
  injected_.push_back(fault);
  outcome_.text += concat("\n", kFaultNames[fault.kind], " ", fault.rank, " for ",
                          in_seconds(fault.length / 1ms));
  for (std::size_t it = 0; it < ranks_.size(); ++it) {
    if (it == fault.rank || (fault.kind >= kKillDaemon && node_of(it) == node)) victims_.insert(it);
  }
  may_split_ |= fault.kind > kKillDaemon;

  switch (fault.kind) {
    case kKill:
      return rank.end(std::nullopt);
    case kLeave:
      return rank.end(shm::Leave{.by_exiting = true});
    case kAbort:
      return rank.abort();
    case kStop:
      rank_resumes_[fault.rank] = Clock::now() + fault.length;
      return;
    case kKillDaemon:
      return nodes_[node].reset();
    case kFreeze:
      node_resumes_[node] = Clock::now() + fault.length;
      return;
    case kPartition:
      return partition(node, fault.length);
    case kCut:
      return cut(node, pick(nodes_.size()), fault.length);
    case kResetLink:
      if (nodes_[node]) nodes_[node]->port.reset_a_link();
      return;
    case kResetControl:
      if (nodes_[node]) nodes_[node]->port.reset_a_control_connection();
      return;
    default:
      if (nodes_[node]) nodes_[node]->port.refuse_control_connections();
  }
}

bool Job::step() {
  const Time now = Clock::now();
  for (; !cut_ends_.empty() && cut_ends_.begin()->first <= now;
       cut_ends_.erase(cut_ends_.begin())) {
    network_.set_cut(cut_ends_.begin()->second.first, cut_ends_.begin()->second.second, false);
  }
  if (!others_started_ && (ranks_[0].has_attached() || ranks_[0].has_ended())) {
    others_started_ = true;
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) ranks_[rank].join(roster_);
  }
  bool busy = false;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    for (std::size_t turns = pick(6); turns != 0 && nodes_[node] && node_resumes_[node] <= now;
         --turns) {
      busy |= nodes_[node]->step();
    }
  }
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (rank_resumes_[rank] <= now && pick(3) != 0) busy |= ranks_[rank].step();
  }
  return busy;
}

void Job::run_to_end() {
  const Time limit = Clock::now() + kMaxJobTime;
  const auto is_over = [this] {
    return std::all_of(ranks_.begin(), ranks_.end(), std::mem_fn(&ScriptedRank::has_ended)) &&
           std::all_of(nodes_.begin(), nodes_.end(),
                       [](auto& it) { return !it || it->groups.empty(); });
  };
  for (int idle = 0; !is_over();) {
    require(Clock::now() < limit, "the job hangs");
    idle = step() ? 0 : idle + 1;
    advance_clock(idle > 4 ? 10ms : 20us);
    // Only busy steps are counted, so that faults land in the middle of calls and not in long
    // waits.
    if (idle <= 4 && !planned_.empty() && planned_.front().steps-- == 0) {
      inject(planned_.front());
      planned_.pop_front();
    }
  }
}

void Job::check() {
  for (const ScriptedRank& rank : ranks_) {
    rank.check_buffers();
    outcome_.recovered += rank.has_succeeded() && rank.memberships().size() > 1 ? 1 : 0;
    outcome_.outnumbered += is_outnumbered(rank) ? 1 : 0;
  }
  for (const auto resource :
       {daemon::Resource::kMemory, daemon::Resource::kGroups, daemon::Resource::kCalls}) {
    require(account_.used(resource) == 0, "something is still charged");
  }

  const auto is_brief = [](const Fault& it) {
    return it.length < 1s &&
           (it.kind == kStop || it.kind == kFreeze || it.kind == kPartition || it.kind == kCut);
  };
  if (std::all_of(injected_.begin(), injected_.end(), is_brief)) {
    for (const ScriptedRank& rank : ranks_) {
      require(rank.has_succeeded() && rank.memberships().size() == 1,
              "a mere delay has failed the group");
    }
  }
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
  std::vector<std::span<const ScriptedRank::Membership>> lineages;
  for (const ScriptedRank& rank : ranks_) {
    for (std::size_t generation = 0; generation < rank.memberships().size(); ++generation) {
      const ScriptedRank::Membership& it = rank.memberships()[generation];
      const auto has_daemon = [&](int member) {
        return nodes_[node_of(static_cast<std::size_t>(member))] != nullptr;
      };
      if (it.has_completed_a_call && std::ranges::any_of(it.members, has_daemon)) {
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
  const auto was_running = [](const ScriptedRank& it) {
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
        wins ? ranks_[rank].has_succeeded() : is_outnumbered(ranks_[rank]), "rank ", rank,
        wins ? " is in the majority, yet did not go on" : " was not told that it is outnumbered");
  }
}

void Job::check_deaths() const {
  const auto kills = [](const Fault& it) { return it.kind == kKill || it.kind == kKillDaemon; };
  if (std::ranges::any_of(injected_, kills)) return;
  for (const ScriptedRank& rank : ranks_) {
    const auto tells_of_death = [](const ScriptedRank::Membership& it) {
      return says(it.failure, "died");
    };
    require(
        !says(rank.refusal(), "died") && std::ranges::none_of(rank.memberships(), tells_of_death),
        "something is said to have died, though nothing has");
  }
}

void Job::check_agreement() const {
  const auto kills_daemon = [](const Fault& it) { return it.kind == kKillDaemon; };
  const auto has_joined = [](const ScriptedRank& it) { return !it.memberships().empty(); };
  const auto was_refused = [](const ScriptedRank& it) {
    return it.memberships().empty() && it.refusal();
  };
  // Node 0's daemon may die when it has told only some nodes to start.
  require(std::ranges::any_of(injected_, kills_daemon) ||
              std::ranges::none_of(ranks_, has_joined) || std::ranges::none_of(ranks_, was_refused),
          "a join has succeeded on some ranks only");
  const ScriptedRank* longest = nullptr;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const ScriptedRank& it = ranks_[rank];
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
    const ScriptedRank& it = ranks_[rank];
    if (victims_.contains(rank) || it.memberships().empty() || !it.memberships().front().failure)
      continue;
    require(victims_.contains(static_cast<std::size_t>(it.memberships().front().failure->culprit)),
            "rank ", rank, " blames a rank that is innocent");
  }
}

void Job::describe_ranks() {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const ScriptedRank& it = ranks_[rank];
    outcome_.text += concat("\nrank ", rank, ":");
    for (const ScriptedRank::Membership& generation : it.memberships()) {
      outcome_.text += " {";
      for (const int member : generation.members) outcome_.text += concat(member);
      outcome_.text += concat("} ", generation.failure ? generation.failure->message + ";" : "");
    }
    outcome_.text += it.has_succeeded() ? "succeeded"
                     : it.refusal()     ? " " + it.refusal()->message
                     : it.has_ended()   ? " ended"
                                        : " hangs";
  }
  outcome_.text += concat("\nended at ", Clock::now().time_since_epoch().count());
}

Outcome run_job(std::uint64_t seed, FaultTarget target) {
  start_simulation(seed);
  Outcome outcome;
  Job job(outcome, target);
  try {
    job.run_to_end();
    job.check();
  } catch (const std::exception& error) {
    outcome.violation = error.what();
  }
  job.describe_ranks();
  return_to_real_time();
  return outcome;
}

}  // namespace

Outcome run_schedule(std::uint64_t seed) { return run_job(seed, FaultTarget::kAnywhere); }

Outcome run_faulty_shrink(std::uint64_t seed) { return run_job(seed, FaultTarget::kShrink); }

}  // namespace huddle::simulation
