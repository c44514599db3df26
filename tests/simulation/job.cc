#include "tests/simulation/job.h"

#include <algorithm>

#include "daemon/keys/route_token.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMaxRanks = 24;
/// A job that takes longer has hung. This allows several timeouts in a row for each fault.
constexpr auto kMaxJobTime = 120s;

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

Script make_script(Scenario scenario) {
  constexpr std::array kAlgorithms{HUDDLE_ALGORITHM_AUTO, HUDDLE_ALGORITHM_RING_CHUNKED,
                                   HUDDLE_ALGORITHM_RECURSIVE_DOUBLING,
                                   HUDDLE_ALGORITHM_HALVING_DOUBLING};
  constexpr std::array<std::size_t, 8> kScales{1,    10,   10,     1000,
                                               1000, 1000, 30'000, Script::kMaxWords};
  Script script;
  for (std::size_t i = 0, calls = 2 + pick(4); i < calls; ++i) {
    const std::size_t scale = pick(scenario == Scenario::kManyNodes ? 3 : kScales.size());
    script.sums.push_back({pick(kScales[scale]), kAlgorithms[pick(kAlgorithms.size())]});
  }
  return script;
}

std::size_t some_node_count(Scenario scenario) {
  if (scenario == Scenario::kLane || scenario == Scenario::kLaneWithTree) return 1;
  if (scenario == Scenario::kManyNodes) return 8 + pick(13);
  return 1 + pick(scenario == Scenario::kP2p ? 3 : 5);
}

}  // namespace

Job::Job(Outcome& outcome, Scenario scenario)
    : outcome_(outcome),
      script_(make_script(scenario)),
      nodes_(some_node_count(scenario)),
      node_resumes_(nodes_.size()) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i] = std::make_unique<Node>(network_, static_cast<int>(i));
    accounts_.emplace_back(0, daemon::Quota());
  }
  const bool uses_library = scenario >= Scenario::kLane;
  const std::size_t max_ranks = scenario == Scenario::kManyNodes ? kMaxRanks
                                : uses_library && pick(8) != 0   ? 4
                                                                 : 8;
  const std::size_t size =
      scenario == Scenario::kLaneWithTree
          ? shm::kMaxRanksWithoutTree + 1 + pick(8)
          : std::max<std::size_t>(2, nodes_.size() + pick(max_ranks - nodes_.size() + 1));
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
  // The join of many nodes takes longer, and would get most of the faults.
  if (scenario == Scenario::kManyNodes && !planned_.empty()) planned_.front().steps += pick(400);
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
  if (scenario == Scenario::kAnyFaults || (scenario == Scenario::kManyNodes && pick(2) == 0)) {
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
  for (std::size_t more = pick(std::max<std::size_t>(5, nodes_.size()) - 3); more != 0; --more) {
    side_[pick(nodes_.size())] = true;
  }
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
    case kResetControl:
      resets_.insert(resets_.end(), 1 + pick(10), {fault.kind, node});
      return reset_some_connection();
    default:
      if (nodes_[node]) nodes_[node]->port.refuse_control_connections();
  }
}

void Job::reset_some_connection() {
  const auto [kind, node] = resets_.back();
  resets_.pop_back();
  if (!nodes_[node]) return;
  Port& port = nodes_[node]->port;
  if (const char* loss =
          kind == kResetLink ? port.reset_a_link() : port.reset_a_control_connection()) {
    outcome_.note(concat(loss, " lost in a reset"));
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
    if (it.kind == kResetLink || it.kind == kResetControl) return true;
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
    if (idle == 0 && !resets_.empty() && pick(10) == 0) reset_some_connection();
    if (idle <= 4 && !planned_.empty() && planned_.front().steps-- == 0) {
      inject(planned_.front());
      planned_.pop_front();
    }
  }
}

void Job::describe_ranks() {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = rank_at(rank);
    outcome_.text += concat("\nrank ", rank, ":");
    for (const Rank::Membership& generation : it.memberships()) {
      outcome_.text += " {";
      for (const int member : generation.members) outcome_.text += concat(" ", member);
      outcome_.text += concat("} ", generation.failure ? generation.failure->message + ";" : "");
    }
    outcome_.text += it.has_succeeded() ? "succeeded"
                     : it.refusal()     ? " " + it.refusal()->message
                     : it.has_ended()   ? " ended"
                                        : " hangs";
  }
  outcome_.text += concat("\nended at ", Clock::now().time_since_epoch().count());
}

}  // namespace huddle::simulation
