#include "tests/simulation/scripted_rank.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

constexpr std::uint32_t kRefill = 0xdeadbeef;
constexpr std::size_t kMostLives = 8;

}  // namespace

Rank::Rank(std::unique_ptr<Node>& node, daemon::Account& account, const Script& script, int rank,
           std::shared_ptr<const shm::Mapping> memory)
    : node_(node),
      account_(account),
      script_(script),
      first_rank_(rank),
      memory_(std::move(memory)) {}

void Rank::join(const shm::Roster& roster) {
  if (ended_ || !node_) return;
  members_.resize(roster.ranks.size());
  std::iota(members_.begin(), members_.end(), 0);
  stage_ = Stage::kEntering;
  node_->request([this, &roster, &seat = seats_.emplace_back(memory_)] {
    seat.attach(*node_, account_, {roster, shm::Rank{first_rank_}, Script::kTimeoutMs});
  });
}

void Rank::end(const std::optional<shm::Leave>& leave) {
  if (std::exchange(ended_, true) || !node_) return;
  // The kernel closes a dead process's sockets in no particular order.
  const bool backwards = pick(2) == 0;
  for (std::size_t i = 0; i < seats_.size(); ++i) {
    node_->request(
        [leave, &seat = seats_[backwards ? seats_.size() - 1 - i : i]] { seat.depart(leave); });
  }
}

void Rank::abort() {
  if (!ended_ && stage_ == Stage::kWorking) seats_.back().abort_reason(shm::AbortReason::kAborted);
}

bool Rank::step() {
  if (ended_) return false;
  if (!node_) {
    ended_ = true;
    return true;
  }
  if (stage_ == Stage::kIdle) return false;
  if (stage_ == Stage::kEntering) return enter();
  if (finds_daemon_frozen()) return true;
  if (stage_ == Stage::kWorking) return work();

  if (seats_.back().completion_queue().group_failed.load() == 0) return false;
  if (lives_.size() == kMostLives)
    throw std::logic_error("a group fails each time that it is shrunk");
  const auto own = std::find(members_.begin(), members_.end(), first_rank_) - members_.begin();
  const shm::Shrink request{seats_.back().joined.group, static_cast<shm::Rank>(own),
                            Script::kTimeoutMs};
  stage_ = Stage::kEntering;
  node_->request([this, request, &seat = seats_.emplace_back(memory_)] {
    seat.shrink(*node_, account_, request);
  });
  return true;
}

bool Rank::enter() {
  SimulatedMember& seat = seats_.back();
  if (seat.refusal) {
    refusal_ = seat.refusal;
    end(shm::Leave{});
    return true;
  }
  if (!seat.has_joined) return false;
  if (seat.shrunk) {
    std::vector<int> survivors;
    for (const shm::Rank it : seat.shrunk->survivors) survivors.push_back(members_.at(index(it)));
    if (std::count(survivors.begin(), survivors.end(), first_rank_) != 1) {
      throw std::logic_error("a rank is not in the group that it was given");
    }
    members_ = std::move(survivors);
    node_->request([&old = seats_[seats_.size() - 2]] { old.depart(shm::Leave{}); });
  }
  check_buffers();
  refilled_.clear();
  lives_.push_back({members_, seat.joined.group});
  checked_ = 0;
  last_heartbeat_at_ = Clock::now();
  stage_ = Stage::kWorking;
  return true;
}

bool Rank::finds_daemon_frozen() {
  SimulatedMember& seat = seats_.back();
  const std::uint32_t heartbeat = seat.completion_queue().heartbeat.load();
  if (std::exchange(last_heartbeat_, heartbeat) != heartbeat) last_heartbeat_at_ = Clock::now();
  if (Clock::now() - last_heartbeat_at_ <
      std::chrono::milliseconds(seat.joined.longest_silence_ms)) {
    return false;
  }
  // The daemon may yet write to them. But no other rank may get a result from what they now hold.
  seat.abort_reason(shm::AbortReason::kDaemonSilent);
  take_back_buffers();
  refilled_.clear();
  end(shm::Leave{});
  return true;
}

bool Rank::work() {
  SimulatedMember& seat = seats_.back();
  const shm::CompletionQueue& completion_queue = seat.completion_queue();
  const bool closed = completion_queue.collectives_failed.load() != 0;
  if (checked_ < completion_queue.completed.load()) {
    check_result(checked_++);
    lives_.back().has_gone_on = true;
  } else if (checked_ == script_.sums.size()) {
    succeeded_ = true;
    end(shm::Leave{});
  } else if (closed) {
    lives_.back().failure = completion_queue.collectives_error.get();
    take_back_buffers();
    seat.abort_reason(shm::AbortReason::kShrinking);
    stage_ = Stage::kFailing;
  } else if (seat.posted < std::min(script_.sums.size(), checked_ + Script::kMostPending)) {
    post_next();
  } else {
    return false;
  }
  return true;
}

std::span<std::uint32_t> Rank::words_of(std::uint64_t call) const {
  auto* all = reinterpret_cast<std::uint32_t*>(memory_->data());
  return {all + call % Script::kMostPending * Script::kMostWords, script_.sums[call].count};
}

std::uint32_t Rank::input(int rank, std::uint64_t call, std::size_t i) const {
  return static_cast<std::uint32_t>(i * 2654435761U + call * 40503 + lives_.size() * 977 + 1)
         << rank;
}

void Rank::post_next() {
  SimulatedMember& seat = seats_.back();
  const std::span<std::uint32_t> words = words_of(seat.posted);
  for (std::size_t i = 0; i < words.size(); ++i) words[i] = input(first_rank_, seat.posted, i);
  seat.post_sum(
      static_cast<std::uint64_t>(reinterpret_cast<std::byte*>(words.data()) - memory_->data()),
      words.size(), Script::kTimeoutMs, script_.sums[seat.posted].algorithm);
}

void Rank::check_result(std::uint64_t call) const {
  const shm::Completion& completion =
      seats_.back().completion_queue().completions[call % shm::kQueueDepth];
  if (completion.status != HUDDLE_OK)
    throw std::logic_error("rejected: " + completion.get().message);
  std::uint32_t weight = 0;
  for (const int member : members_) weight += 1U << member;
  const std::span<std::uint32_t> words = words_of(call);
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i] == input(0, call, i) * weight) continue;
    throw std::logic_error(
        concat("rank ", first_rank_, " got a wrong word ", i, " in call ", call));
  }
}

void Rank::take_back_buffers() {
  for (std::uint64_t call = checked_; call < seats_.back().posted; ++call) {
    refilled_.push_back(words_of(call));
    std::fill(refilled_.back().begin(), refilled_.back().end(), kRefill);
  }
}

void Rank::check_buffers() const {
  for (const std::span<std::uint32_t> words : refilled_) {
    if (std::all_of(words.begin(), words.end(), [](auto it) { return it == kRefill; })) continue;
    throw std::logic_error(concat("rank ", first_rank_, "'s buffer was written after its error"));
  }
}

}  // namespace huddle::simulation
