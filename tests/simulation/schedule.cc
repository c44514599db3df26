#include "tests/simulation/schedule.h"

#include <algorithm>
#include <set>

#include "tests/simulation/scripted_rank.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMostRanks = 8;
/// Several timeouts in a row, for each of the faults.
constexpr auto kLongestRun = 120s;

enum Fault {
  kKill,
  kLeave,
  kAbort,
  kStop,
  kKillDaemon,
  kFreeze,
  kPartition,
  kCut,
  kReset,
  kResetLine,
  kReject,
  kFaults
};

constexpr std::array<const char*, kFaults> kFaultNames{"kill rank",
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

/// Mapping memory takes longer than most schedules do.
std::shared_ptr<const shm::Mapping> memory_of(std::size_t rank) {
  static std::array<std::shared_ptr<const shm::Mapping>, kMostRanks> all;
  if (!all[rank]) {
    all[rank] = std::make_shared<shm::Mapping>(
        shm::create_segment("rank", Script::kMostWords * Script::kMostPending * 4));
  }
  return all[rank];
}

Script make_script() {
  constexpr std::array kAlgorithms{HUDDLE_ALGORITHM_AUTO, HUDDLE_ALGORITHM_RING_CHUNKED,
                                   HUDDLE_ALGORITHM_RECURSIVE_DOUBLING,
                                   HUDDLE_ALGORITHM_HALVING_DOUBLING};
  constexpr std::array<std::size_t, 8> kScales{1,    10,   10,     1000,
                                               1000, 1000, 30'000, Script::kMostWords};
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

enum class Aim : std::uint8_t { kAnywhere, kAtAShrink };

class Run {
 public:
  Run(Story& story, Aim aim);
  void to_the_end();
  void judge();
  void tell_fates();

 private:
  struct Event {
    Fault fault;
    std::size_t rank;
    /// The first comes so many steps in, and the others so many steps after a failure or a fault.
    std::size_t steps;
    /// For those that pass.
    Duration length;
  };

  std::size_t node_of(std::size_t rank) const { return index(roster_.ranks[rank].node); }
  void plan_faults(Aim aim);
  bool step();
  void strike(const Event& event);
  void cut(std::size_t a, std::size_t b, Duration length);
  void partition(std::size_t node, Duration length);
  void judge_succession() const;
  void judge_majority() const;
  void judge_deaths() const;
  void judge_agreement() const;
  void judge_blame() const;

  Story& story_;
  const Script script_ = make_script();
  daemon::Account account_{0, {}};
  Network network_;
  shm::Roster roster_{.secret = Token::random(), .name = "job"};
  std::deque<Rank> ranks_;
  std::vector<std::unique_ptr<Node>> nodes_;
  bool others_started_ = false;

  std::deque<Event> coming_;
  std::vector<Event> struck_;
  std::vector<Time> rank_resumes_;
  std::vector<Time> node_resumes_;
  std::multimap<Time, std::pair<int, int>> healings_;
  /// Ranks that a fault has hit, and whether any may have made live nodes lose each other.
  std::set<std::size_t> victims_;
  bool may_split_ = false;
  /// By node: whether the last partition has put it with the node that was struck.
  std::vector<bool> side_;
};

Run::Run(Story& story, Aim aim) : story_(story), nodes_(1 + pick(5)), node_resumes_(nodes_.size()) {
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    nodes_[i] = std::make_unique<Node>(network_, static_cast<int>(i));
  }
  const std::size_t size =
      std::max<std::size_t>(2, nodes_.size() + pick(kMostRanks - nodes_.size() + 1));
  story_.text = "ranks on nodes";
  for (std::size_t rank = 0; rank < size; ++rank) {
    std::unique_ptr<Node>& node = nodes_[rank < nodes_.size() ? rank : pick(nodes_.size())];
    roster_.add(node->card, static_cast<std::int32_t>(rank), 0);
    ranks_.emplace_back(node, account_, script_, static_cast<int>(rank), memory_of(rank));
    story_.text += concat(" ", node_of(rank));
  }
  rank_resumes_.resize(size);
  plan_faults(aim);
  ranks_.front().join(roster_);
}

void Run::plan_faults(Aim aim) {
  const auto add = [this](Fault fault, std::size_t most_steps) {
    constexpr std::array<Duration, 4> kLengths{300ms, 4s, 8s, 20s};
    coming_.push_back({fault, pick(ranks_.size()), pick(pick(2) == 0 ? 60 : most_steps),
                       kLengths[pick(kLengths.size())]});
  };
  if (aim == Aim::kAnywhere) {
    for (std::size_t left = pick(4); left != 0; --left) add(static_cast<Fault>(pick(kFaults)), 400);
    return;
  }
  coming_.push_back({pick(2) == 0 ? kAbort : kKill, pick(ranks_.size()), 30 + pick(60), 20s});
  constexpr std::array kOfNodes{kKillDaemon, kResetLine, kReject, kResetLine, kFreeze, kCut};
  for (std::size_t left = 1 + pick(2); left != 0; --left) add(kOfNodes[pick(kOfNodes.size())], 200);
}

void Run::cut(std::size_t a, std::size_t b, Duration length) {
  const std::pair path{static_cast<int>(a), static_cast<int>(b)};
  if (a == b) return;
  network_.set_cut(path.first, path.second, true);
  healings_.emplace(Clock::now() + length, path);
}

void Run::partition(std::size_t node, Duration length) {
  side_.assign(nodes_.size(), false);
  side_[node] = true;
  if (pick(2) == 0) side_[pick(nodes_.size())] = true;
  for (std::size_t a = 0; a < nodes_.size(); ++a) {
    story_.text += side_[a] ? concat(", with node ", a) : "";
    for (std::size_t b = 0; b < nodes_.size(); ++b) {
      if (side_[a] && !side_[b]) cut(a, b, length);
    }
  }
}

void Run::strike(const Event& event) {
  const std::size_t node = node_of(event.rank);
  Rank& rank = ranks_[event.rank];
  struck_.push_back(event);
  story_.text += concat("\n", kFaultNames[event.fault], " ", event.rank, " for ",
                        in_seconds(event.length / 1ms));
  for (std::size_t it = 0; it < ranks_.size(); ++it) {
    if (it == event.rank || (event.fault >= kKillDaemon && node_of(it) == node))
      victims_.insert(it);
  }
  may_split_ |= event.fault > kKillDaemon;

  switch (event.fault) {
    case kKill:
      return rank.end(std::nullopt);
    case kLeave:
      return rank.end(shm::Leave{.by_exiting = true});
    case kAbort:
      return rank.abort();
    case kStop:
      rank_resumes_[event.rank] = Clock::now() + event.length;
      return;
    case kKillDaemon:
      return nodes_[node].reset();
    case kFreeze:
      node_resumes_[node] = Clock::now() + event.length;
      return;
    case kPartition:
      return partition(node, event.length);
    case kCut:
      return cut(node, pick(nodes_.size()), event.length);
    case kReset:
      if (nodes_[node]) nodes_[node]->port.break_a_link();
      return;
    case kResetLine:
      if (nodes_[node]) nodes_[node]->port.break_a_line();
      return;
    default:
      if (nodes_[node]) nodes_[node]->port.reject_callers();
  }
}

bool Run::step() {
  const Time now = Clock::now();
  for (; !healings_.empty() && healings_.begin()->first <= now;
       healings_.erase(healings_.begin())) {
    network_.set_cut(healings_.begin()->second.first, healings_.begin()->second.second, false);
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

void Run::to_the_end() {
  const Time limit = Clock::now() + kLongestRun;
  const auto is_over = [this] {
    return std::all_of(ranks_.begin(), ranks_.end(), std::mem_fn(&Rank::has_ended)) &&
           std::all_of(nodes_.begin(), nodes_.end(),
                       [](auto& it) { return !it || it->groups.empty(); });
  };
  for (int idle = 0; !is_over();) {
    require(Clock::now() < limit, "the job hangs");
    idle = step() ? 0 : idle + 1;
    pass(idle > 4 ? 10ms : 20us);
    // Counted in steps that do something, so that faults land in the thick of it.
    if (idle <= 4 && !coming_.empty() && coming_.front().steps-- == 0) {
      strike(coming_.front());
      coming_.pop_front();
    }
  }
}

void Run::judge() {
  for (const Rank& rank : ranks_) {
    rank.check_buffers();
    story_.recovered += rank.has_succeeded() && rank.lives().size() > 1 ? 1 : 0;
    story_.outnumbered += is_outnumbered(rank) ? 1 : 0;
  }
  for (const auto resource :
       {daemon::Resource::kMemory, daemon::Resource::kGroups, daemon::Resource::kCalls}) {
    require(account_.used(resource) == 0, "something is still charged");
  }

  const auto is_brief = [](const Event& it) {
    return it.length < 1s &&
           (it.fault == kStop || it.fault == kFreeze || it.fault == kPartition || it.fault == kCut);
  };
  if (std::all_of(struck_.begin(), struck_.end(), is_brief)) {
    for (const Rank& rank : ranks_) {
      require(rank.has_succeeded() && rank.lives().size() == 1,
              "a mere delay has failed the group");
    }
  }
  judge_succession();
  judge_majority();
  judge_deaths();
  if (may_split_) return;
  judge_agreement();
  if (struck_.size() == 1) judge_blame();
}

// Of any two groups in which a call has succeeded, one was shrunk from the other. The exception is
// a group whose daemons have all died, which nobody can be expected to know of.
void Run::judge_succession() const {
  std::vector<std::span<const Rank::Life>> lineages;
  for (const Rank& rank : ranks_) {
    for (std::size_t life = 0; life < rank.lives().size(); ++life) {
      const Rank::Life& it = rank.lives()[life];
      const auto has_daemon = [&](int member) {
        return nodes_[node_of(static_cast<std::size_t>(member))] != nullptr;
      };
      if (it.has_gone_on && std::ranges::any_of(it.members, has_daemon)) {
        lineages.emplace_back(rank.lives().data(), life + 1);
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
void Run::judge_majority() const {
  const auto was_running = [](const Rank& it) {
    return !it.lives().empty() && it.lives().front().failure;
  };
  if (struck_.size() != 1 || struck_.front().fault != kPartition || struck_.front().length < 20s ||
      !std::ranges::all_of(ranks_, was_running)) {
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

void Run::judge_deaths() const {
  const auto kills = [](const Event& it) { return it.fault == kKill || it.fault == kKillDaemon; };
  if (std::ranges::any_of(struck_, kills)) return;
  for (const Rank& rank : ranks_) {
    const auto tells_of_death = [](const Rank::Life& it) { return says(it.failure, "died"); };
    require(!says(rank.refusal(), "died") && std::ranges::none_of(rank.lives(), tells_of_death),
            "something is said to have died, though nothing has");
  }
}

void Run::judge_agreement() const {
  const auto kills_daemon = [](const Event& it) { return it.fault == kKillDaemon; };
  const auto has_joined = [](const Rank& it) { return !it.lives().empty(); };
  const auto was_refused = [](const Rank& it) { return it.lives().empty() && it.refusal(); };
  // Node 0's daemon may die when it has told only some nodes to start.
  require(std::ranges::any_of(struck_, kills_daemon) || std::ranges::none_of(ranks_, has_joined) ||
              std::ranges::none_of(ranks_, was_refused),
          "a join has succeeded on some ranks only");
  const Rank* longest = nullptr;
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = ranks_[rank];
    if (victims_.contains(rank) || it.lives().empty()) continue;
    require(it.has_succeeded(), "rank ", rank, " met no fault, yet did not survive");
    for (std::size_t life = 0;
         longest != nullptr && life < std::min(it.lives().size(), longest->lives().size());
         ++life) {
      require(it.lives()[life].members == longest->lives()[life].members, "survivors disagree");
    }
    if (longest == nullptr || it.lives().size() > longest->lives().size()) longest = &it;
  }
}

void Run::judge_blame() const {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = ranks_[rank];
    if (victims_.contains(rank) || it.lives().empty() || !it.lives().front().failure) continue;
    require(victims_.contains(static_cast<std::size_t>(it.lives().front().failure->culprit)),
            "rank ", rank, " blames a rank that is innocent");
  }
}

void Run::tell_fates() {
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Rank& it = ranks_[rank];
    story_.text += concat("\nrank ", rank, ":");
    for (const Rank::Life& life : it.lives()) {
      story_.text += " {";
      for (const int member : life.members) story_.text += concat(member);
      story_.text += concat("} ", life.failure ? life.failure->message + ";" : "");
    }
    story_.text += it.has_succeeded() ? "succeeded"
                   : it.refusal()     ? " " + it.refusal()->message
                   : it.has_ended()   ? " ended"
                                      : " hangs";
  }
  story_.text += concat("\nended at ", Clock::now().time_since_epoch().count());
}

Story run_aimed(std::uint64_t seed, Aim aim) {
  start_over(seed);
  Story story;
  Run run(story, aim);
  try {
    run.to_the_end();
    run.judge();
  } catch (const std::exception& error) {
    story.violation = error.what();
  }
  run.tell_fates();
  return_to_real_time();
  return story;
}

}  // namespace

Story run_schedule(std::uint64_t seed) { return run_aimed(seed, Aim::kAnywhere); }

Story run_troubled_shrink(std::uint64_t seed) { return run_aimed(seed, Aim::kAtAShrink); }

}  // namespace huddle::simulation
