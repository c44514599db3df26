#include "tests/simulation/schedule.h"

#include <algorithm>
#include <set>

#include "daemon/keys/route_token.h"
#include "tests/simulation/library_rank.h"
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

bool is_outnumbered(const Rank& rank) { return says(rank.refusal(), "has no majority"); }

/// The first two have scripted ranks, and the other two have ranks that use libhuddle.
enum class Scenario : std::uint8_t { kAnyFaults, kFaultyShrink, kLane, kP2p };

std::size_t some_node_count(Scenario scenario) {
  if (scenario == Scenario::kLane) return 1;
  return 1 + pick(scenario == Scenario::kP2p ? 3 : 5);
}

/// What the daemons have added to the metric huddle_lane_operations_total.
std::uint64_t lane_calls_counted = 0;

/// The nodes and ranks of one job, the faults that hit them, and the invariants of the whole job.

class Job {
 public:
  Job(Outcome& outcome, Scenario scenario);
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

  Rank& rank_at(std::size_t rank) const { return ranks_[rank]; }
  std::size_t node_of(std::size_t rank) const { return index(roster_.ranks[rank].node); }
  void plan_faults(Scenario scenario);
  bool is_delayed_only() const;
  bool may_wait() const;
  bool step();
  void inject(const Fault& fault);
  void cut(std::size_t a, std::size_t b, Duration length);
  void partition(std::size_t node, Duration length);
  void check_no_split_brain() const;
  void check_majority() const;
  void check_deaths() const;
  void check_agreement() const;
  void check_blame() const;
  bool may_be_blamed(const StatusError& error) const;
  void check_mismatch() const;
  void check_lane_use() const;
  void note_faults() const;

  Outcome& outcome_;
  const Script script_ = make_script();
  /// With this, the ranks use libhuddle, and the script is not used.
  std::optional<Program> program_;
  StepsBegun steps_begun_;
  /// One for each node.
  std::deque<daemon::Account> accounts_;
  Network network_;
  shm::Roster roster_{.secret = Token::random(), .name = "job"};
  std::deque<ScriptedRank> scripted_ranks_;
  std::deque<LibraryRank> library_ranks_;
  /// The elements of whichever of those two is in use.
  std::vector<std::reference_wrapper<Rank>> ranks_;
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
  /// The first group's entry of `steps_begun_`, from a moment at which the first fault had stalled
  /// the job but no call had timed out yet.
  Time stalled_at_ = kNever;
  std::vector<std::size_t> steps_begun_when_stalled_;
};

Job::Job(Outcome& outcome, Scenario scenario)
    : outcome_(outcome), nodes_(some_node_count(scenario)), node_resumes_(nodes_.size()) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i] = std::make_unique<Node>(network_, static_cast<int>(i));
    accounts_.emplace_back(0, daemon::Quota());
  }
  const bool uses_library = scenario >= Scenario::kLane;
  const std::size_t max_ranks = uses_library && pick(8) != 0 ? 4 : kMaxRanks;
  const std::size_t size =
      std::max<std::size_t>(2, nodes_.size() + pick(max_ranks - nodes_.size() + 1));
  if (uses_library) program_.emplace(size, /*with_sends=*/scenario == Scenario::kP2p);
  outcome_.text = "ranks on nodes";
  for (std::size_t rank = 0; rank < size; ++rank) {
    const std::size_t number = rank < nodes_.size() ? rank : pick(nodes_.size());
    std::unique_ptr<Node>& node = nodes_[number];
    roster_.add(node->info, static_cast<std::int32_t>(rank), 0);
    if (program_) {
      ranks_.emplace_back(library_ranks_.emplace_back(
          node, accounts_[number], *program_, static_cast<int>(rank), steps_begun_, outcome_));
    } else {
      ranks_.emplace_back(scripted_ranks_.emplace_back(node, accounts_[number], script_,
                                                       static_cast<int>(rank), memory_of(rank)));
    }
    outcome_.text += concat(" ", node_of(rank));
  }
  if (program_) outcome_.text += program_->describe();
  rank_resumes_.resize(size);
  plan_faults(scenario);
  rank_at(0).join(roster_);
}

void Job::plan_faults(Scenario scenario) {
  const auto add = [this](FaultKind kind, std::size_t max_steps) {
    constexpr std::array<Duration, 4> kLengths{300ms, 4s, 8s, 20s};
    planned_.push_back({kind, pick(ranks_.size()), pick(pick(2) == 0 ? 60 : max_steps),
                        kLengths[pick(kLengths.size())]});
  };
  if (program_) {
    // A longer program gets its faults later, and a job on one node gets none in the network.
    const std::size_t max_steps = 60 + 15 * program_->steps.size() + (nodes_.size() - 1) * 150;
    const std::size_t kinds = nodes_.size() == 1 ? kPartition : kFaultKinds;
    for (std::size_t left = std::array<std::size_t, 5>{0, 1, 1, 1, 2}[pick(5)]; left != 0; --left) {
      add(pick(6) == 0 ? kStop : static_cast<FaultKind>(pick(kinds)), max_steps);
    }
    return;
  }
  if (scenario == Scenario::kAnyFaults) {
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
  Rank& rank = rank_at(fault.rank);
  if (injected_.empty()) stalled_at_ = Clock::now() + Rank::kTimeoutMs * 1ms / 2;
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
  if (!others_started_ && (rank_at(0).has_attached() || rank_at(0).has_ended())) {
    others_started_ = true;
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) rank_at(rank).join(roster_);
  }
  bool busy = false;
  for (std::size_t node = 0; node < nodes_.size(); ++node) {
    for (std::size_t turns = pick(6); turns != 0 && nodes_[node] && node_resumes_[node] <= now;
         --turns) {
      busy |= nodes_[node]->step();
    }
  }
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (rank_resumes_[rank] <= now && pick(3) != 0) busy |= rank_at(rank).step();
  }
  return busy;
}

bool Job::is_delayed_only() const {
  return std::ranges::all_of(injected_, [](const Fault& it) {
    return it.length < 1s &&
           (it.kind == kStop || it.kind == kFreeze || it.kind == kPartition || it.kind == kCut);
  });
}

// On one node and with no fault, there is nothing to wait for. If everything sleeps all the same, a
// wake-up has been lost, which the library's and the daemon's periodic checks would otherwise hide.
bool Job::may_wait() const {
  return !program_ || nodes_.size() > 1 || !injected_.empty() ||
         std::ranges::all_of(ranks_, &Rank::has_ended);
}

void Job::run_to_end() {
  const Time limit = Clock::now() + kMaxJobTime;
  const auto is_over = [this] {
    return std::ranges::all_of(ranks_, &Rank::has_ended) &&
           std::ranges::none_of(ranks_, &Rank::is_connected) &&
           std::all_of(nodes_.begin(), nodes_.end(),
                       [](auto& it) { return !it || it->groups.empty(); });
  };
  for (int idle = 0; !is_over();) {
    require(Clock::now() < limit, "the job hangs");
    idle = step() ? 0 : idle + 1;
    require(idle < 100 || may_wait(), "a wake-up was lost");
    advance_clock(idle > 4 && may_wait() ? 10ms : 20us);
    if (Clock::now() >= stalled_at_ && !steps_begun_.empty()) {
      stalled_at_ = kNever;
      steps_begun_when_stalled_ = steps_begun_[daemon::group_id(roster_)];
    }
    // Scripted ranks cover the faults of a join, so these jobs get theirs once some rank has
    // joined.
    if (program_ && steps_begun_.empty()) continue;
    // Only busy steps are counted, so that faults land in the middle of calls and not in long
    // waits.
    if (idle <= 4 && !planned_.empty() && planned_.front().steps-- == 0) {
      inject(planned_.front());
      planned_.pop_front();
    }
  }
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
    // Of two ranks that disagree on a collective, neither is the odd one out.
    const bool has_culprit = step.collective == nullptr || ranks_.size() > 2;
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
  for (const Program::Step* step : steps) {
    const std::size_t bytes = program_->bytes_of(*step);
    outcome_.note(concat(step->collective->name, " in the lane"));
    outcome_.note(bytes <= sizeof(shm::LaneHeader::word) ? "lane call within its headers"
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

void Job::describe_ranks() {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = rank_at(rank);
    outcome_.text += concat("\nrank ", rank, ":");
    for (const Rank::Membership& generation : it.memberships()) {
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

Outcome run_job(std::uint64_t seed, Scenario scenario) {
  start_simulation(seed);
  Outcome outcome;
  auto job = std::make_unique<Job>(outcome, scenario);
  try {
    job->run_to_end();
    job->check();
  } catch (const std::exception& error) {
    outcome.violation = error.what();
  }
  job->describe_ranks();
  return_to_real_time();
  // A job that uses libhuddle has threads that can never be joined.
  if (scenario >= Scenario::kLane) std::ignore = job.release();
  return outcome;
}

Outcome run_library_job(std::uint64_t seed, Scenario scenario) {
  // This sets up OpenSSL and the metrics once, which would otherwise take much of each child's
  // time.
  [[maybe_unused]] static const bool is_warm = [] {
    Network network;
    const Node node(network, 0);
    return true;
  }();
  return run_in_child([&] {
    LibraryRank::prepare_heap();
    return run_job(seed, scenario);
  });
}

}  // namespace

Outcome run_schedule(std::uint64_t seed) { return run_job(seed, Scenario::kAnyFaults); }

Outcome run_faulty_shrink(std::uint64_t seed) { return run_job(seed, Scenario::kFaultyShrink); }

Outcome run_lane_job(std::uint64_t seed) { return run_library_job(seed, Scenario::kLane); }

Outcome run_p2p_job(std::uint64_t seed) { return run_library_job(seed, Scenario::kP2p); }

// The linker puts this in place of Metrics::count_lane_calls.
void count_lane_calls(metrics::Metrics*, std::uint64_t calls) asm("__wrap_" COUNT_LANE_CALLS);
void count_lane_calls(metrics::Metrics* /*metrics*/, std::uint64_t calls) {
  lane_calls_counted += calls;
}

}  // namespace huddle::simulation
