#include "tests/simulation/joins.h"

#include <algorithm>
#include <map>

#include "libclient/bootstrap/rendezvous.h"
#include "tests/simulation/actor.h"
#include "tests/simulation/member.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kJoinTimeoutMs = 8000;

/// A store in memory. Each call first yields, so that any other process may run before it.
class SharedStore final : public client::Store {
 public:
  void set(const std::string& key, const std::string& value) override {
    Actor::yield();
    values_[key] = value;
  }

  std::optional<std::string> wait_get(const std::string& key, Time deadline) override {
    Actor::yield();
    for (auto pause = 1ms; !values_.contains(key); pause *= 2) {
      if (Clock::now() >= deadline) return std::nullopt;
      Actor::yield(std::min(deadline, Clock::now() + pause));
    }
    return values_.at(key);
  }

  void remove(const std::string& key) override {
    Actor::yield();
    if (removes) values_.erase(key);
  }

  bool removes = true;

 private:
  std::map<std::string, std::string> values_;
};

/// One process, and its connection to a simulated daemon.
class Joiner final : public client::LocalDaemon {
 public:
  Joiner(int its_job, client::JoinParams its_params, Node& node, daemon::Account& account)
      : job(its_job), params(std::move(its_params)), node_(node), account_(account) {}

  void join(SharedStore& store) {
    params.deadline = deadline_after(Clock::now(), kJoinTimeoutMs);
    try {
      client::rendezvous(params, store, *this);
      has_joined = true;
    } catch (const StatusError& error) {
      failure = error;
      end(shm::Leave{.cause = error});
    }
  }

  void end(const std::optional<shm::Leave>& leave) {
    node_.request([this, leave] { member.depart(leave); });
  }

  const int job;
  client::JoinParams params;
  SimulatedMember member{nullptr};
  shm::Roster roster;
  bool has_joined = false;
  std::optional<StatusError> failure;

 private:
  const shm::NodeInfo& node() const override { return node_.info; }
  std::uint32_t user() const override { return 0; }
  void listen(bool /*spans_machines*/) override { Actor::yield(); }

  std::vector<Token> attach_first(shm::Roster its_roster) override {
    send({std::move(its_roster), shm::Rank{0}, kJoinTimeoutMs, std::nullopt, true});
    return member.attached->encrypted_secrets;
  }

  std::optional<shm::Roster> find_roster(const Token& /*round*/, Duration /*patience*/) override {
    return std::nullopt;
  }
  void attach(shm::Roster its_roster, const std::optional<Token>& encrypted_secret) override {
    if (its_roster.secret != Token()) throw std::logic_error("the store has held a secret");
    send({std::move(its_roster), shm::Rank{params.rank}, kJoinTimeoutMs, encrypted_secret});
  }

  void await_everyone(const std::function<void()>& check) override {
    while (!is_answered(member.has_joined, 20ms)) check();
  }

  void send(const shm::Attach& request) {
    Actor::yield();
    roster = request.roster;
    node_.request([this, request] { member.attach(node_, account_, request); });
    while (!is_answered(member.attached.has_value(), 100us)) {
    }
  }

  bool is_answered(bool has_answer, Duration pause) const {
    if (has_answer) return true;
    if (member.refusal) throw StatusError(*member.refusal);
    Actor::yield(Clock::now() + pause);
    return false;
  }

  Node& node_;
  daemon::Account& account_;
};

/// How the second job differs from the first. With the last two values there is only one job, in
/// which two processes claim one rank, or which has no competitor.
enum Difference {
  kIdentity,
  kMembers,
  kOrigin,
  kItIsOneRankOfTheFirst,
  kThereIsNone,
  kDifferences
};

/// One schedule of processes that join through the same store at about the same time.
class JoinRace {
 public:
  explicit JoinRace(Outcome& outcome);
  void run_to_end();
  void check();

 private:
  void add(int job, int rank, int size);
  const Joiner& with_pid(std::int32_t pid) const { return joiners_.at(static_cast<size_t>(pid)); }
  void check_members(const Joiner& joiner) const;

  Outcome& outcome_;
  const Difference difference_ = static_cast<Difference>(pick(kDifferences));
  /// The processes start at random times within this interval.
  const Duration spread_ = std::array<Duration, 3>{1ms, 250ms, 5s}[pick(3)];
  /// With 2, the ranks form a tree of up to three levels.
  const int fan_out_ = pick(2) == 0 ? 2 : client::JoinParams().fan_out;
  daemon::Account account_{0, {}};
  Network network_;
  SharedStore store_;
  std::deque<Joiner> joiners_;
  std::deque<Node> nodes_;
  std::deque<Actor> actors_;
  std::optional<std::size_t> victim_;
  /// The victim is killed after this many of its own turns.
  std::size_t turns_to_live_ = pick(40);
  bool has_killed_ = false;
};

JoinRace::JoinRace(Outcome& outcome) : outcome_(outcome) {
  for (std::size_t i = 0, count = 1 + pick(2); i < count; ++i) {
    nodes_.emplace_back(network_, static_cast<int>(i));
  }
  store_.removes = pick(4) != 0;
  const int size = 2 + static_cast<int>(pick(fan_out_ == 2 ? 8 : 3));
  for (int rank = 0; rank < size; ++rank) add(0, rank, size);
  for (int rank = 0; difference_ < kItIsOneRankOfTheFirst && rank < size; ++rank) {
    add(1, rank, size);
  }
  if (difference_ == kItIsOneRankOfTheFirst) add(0, static_cast<int>(pick(actors_.size())), size);
  if (difference_ == kThereIsNone || pick(4) == 0) victim_ = pick(actors_.size());
  outcome_.text = concat("difference ", difference_, ", starts within ", spread_ / 1ms, " ms");
}

void JoinRace::add(int job, int rank, int size) {
  client::JoinParams params{
      .group = "world", .rank = rank, .size = size, .timeout_ms = kJoinTimeoutMs};
  params.fan_out = fan_out_;
  params.process = {.host = "simulated", .pid = static_cast<std::int32_t>(joiners_.size())};
  if (difference_ == kIdentity) params.job = concat("job ", job);
  params.job_is_one_run = difference_ == kIdentity;
  if (difference_ == kOrigin) params.process.origin = static_cast<std::uint64_t>(job);
  for (int i = 0; difference_ == kMembers && i < size; ++i) {
    params.global_ranks.push_back(10 * (job + 1) + i);
  }
  Joiner& joiner = joiners_.emplace_back(job, params, nodes_[pick(nodes_.size())], account_);
  const auto delay = Duration(pick(static_cast<std::size_t>(spread_.count())));
  actors_.emplace_back(Clock::now() + delay, [this, &joiner] {
    try {
      joiner.join(store_);
    } catch (const std::logic_error& error) {
      outcome_.violation = error.what();
    }
  });
}

void JoinRace::run_to_end() {
  const Time limit = Clock::now() + 60s;
  for (Time next = Clock::now(); next != kNever;) {
    require(Clock::now() < limit, "a join hangs");
    const std::size_t first = pick(actors_.size());
    next = kNever;
    for (std::size_t i = 0; i < actors_.size(); ++i) {
      const std::size_t which = (first + i) % actors_.size();
      Actor& actor = actors_[which];
      if (actor.wakes_at() <= Clock::now() && pick(3) != 0) {
        if (which == victim_ && turns_to_live_-- == 0) {
          has_killed_ = true;
          actor.kill();
          joiners_[which].end(std::nullopt);
        }
        actor.take_turn();
      }
      next = std::min(next, actor.wakes_at());
    }
    for (Node& node : nodes_) {
      for (int phase = 0; phase < Node::kPhases; ++phase) node.step();
    }
    if (next != kNever) advance_clock(std::max<Duration>(next - Clock::now(), 20us));
  }
}

void JoinRace::check_members(const Joiner& joiner) const {
  const auto rank = static_cast<std::size_t>(joiner.params.rank);
  require(joiner.roster.ranks[rank].pid == joiner.params.process.pid, "a rank has another's place");
  for (const shm::RankInfo& info : joiner.roster.ranks) {
    const Joiner& other = with_pid(info.pid);
    // Jobs with no identity can be told apart only if both are at the store at once.
    const bool cannot_be_told = difference_ == kOrigin && (spread_ > 1s || has_killed_);
    require(other.job == joiner.job || cannot_be_told, "ranks of two jobs are in one group");
    if (has_killed_) continue;
    require(other.has_joined && other.member.segment_info.group == joiner.member.segment_info.group,
            "a join has succeeded on some ranks only");
  }
}

void JoinRace::check() {
  for (const Joiner& joiner : joiners_) {
    outcome_.text += concat("\njob ", joiner.job, " rank ", joiner.params.rank, ": ",
                            joiner.has_joined ? "joined"
                            : joiner.failure  ? joiner.failure->message
                                              : "killed");
    outcome_.recovered += joiner.has_joined ? 1 : 0;
  }
  for (const Joiner& joiner : joiners_) {
    if (joiner.has_joined) check_members(joiner);
    if (!joiner.failure) continue;
    const bool is_undisturbed = !has_killed_ || joiners_[*victim_].job != joiner.job;
    require(difference_ > kMembers || spread_ > 1s || !is_undisturbed,
            "a job has failed for another that it could tell from itself");
    if (difference_ != kThereIsNone) continue;
    require(has_killed_, "a join has failed with no fault");
    require(joiner.failure->culprit == static_cast<int>(*victim_), "an innocent rank is blamed");
  }
}

}  // namespace

Outcome run_competing_joins(std::uint64_t seed) {
  start_simulation(seed);
  Outcome outcome;
  try {
    JoinRace race(outcome);
    race.run_to_end();
    race.check();
  } catch (const std::exception& error) {
    outcome.violation = error.what();
  }
  return_to_real_time();
  return outcome;
}

}  // namespace huddle::simulation
