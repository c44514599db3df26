#include "tests/simulation/scripted_rank.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

constexpr std::uint32_t kPoison = 0xdeadbeef;

}  // namespace

ScriptedRank::ScriptedRank(std::unique_ptr<Node>& node, daemon::Account& account,
                           const Script& script, int rank,
                           std::shared_ptr<const shm::Mapping> memory)
    : node_(node),
      account_(account),
      script_(script),
      first_rank_(rank),
      memory_(std::move(memory)) {}

void ScriptedRank::join(const shm::Roster& roster) {
  if (ended_ || !node_) return;
  members_.resize(roster.ranks.size());
  std::iota(members_.begin(), members_.end(), 0);
  stage_ = Stage::kJoining;
  node_->request([this, &roster, &connection = connections_.emplace_back(memory_)] {
    connection.attach(*node_, account_, {roster, shm::Rank{first_rank_}, kTimeoutMs});
  });
}

void ScriptedRank::end(const std::optional<shm::Leave>& leave) {
  if (std::exchange(ended_, true) || !node_) return;
  // The kernel closes a dead process's sockets in no particular order.
  const bool backwards = pick(2) == 0;
  for (std::size_t i = 0; i < connections_.size(); ++i) {
    node_->request(
        [leave, &connection = connections_[backwards ? connections_.size() - 1 - i : i]] {
          connection.depart(leave);
        });
  }
}

void ScriptedRank::abort() {
  if (!ended_ && stage_ == Stage::kWorking) connections_.back().abort(shm::AbortReason::kAborted);
}

bool ScriptedRank::step() {
  if (ended_) return false;
  if (!node_) {
    ended_ = true;
    return true;
  }
  if (stage_ == Stage::kIdle) return false;
  if (stage_ == Stage::kJoining) return finish_join();
  if (finds_daemon_frozen()) return true;
  if (stage_ == Stage::kWorking) return work();

  if (connections_.back().completion_queue().group_failed.load() == 0) return false;
  if (memberships_.size() == kMaxGenerations)
    throw std::logic_error("a group fails each time that it is shrunk");
  const auto own = std::find(members_.begin(), members_.end(), first_rank_) - members_.begin();
  const shm::Shrink request{connections_.back().segment_info.group, static_cast<shm::Rank>(own),
                            kTimeoutMs};
  stage_ = Stage::kJoining;
  node_->request([this, request, &connection = connections_.emplace_back(memory_)] {
    connection.shrink(*node_, account_, request);
  });
  return true;
}

bool ScriptedRank::finish_join() {
  SimulatedMember& connection = connections_.back();
  if (connection.refusal) {
    refusal_ = connection.refusal;
    end(shm::Leave{});
    return true;
  }
  if (!connection.has_joined) return false;
  if (connection.shrunk) {
    std::vector<int> survivors;
    for (const shm::Rank it : connection.shrunk->survivors)
      survivors.push_back(members_.at(index(it)));
    if (std::count(survivors.begin(), survivors.end(), first_rank_) != 1) {
      throw std::logic_error("a rank is not in the group that it was given");
    }
    members_ = std::move(survivors);
    node_->request([&old = connections_[connections_.size() - 2]] { old.depart(shm::Leave{}); });
  }
  check_buffers();
  overwritten_.clear();
  memberships_.push_back({members_, connection.segment_info.group});
  checked_ = 0;
  last_heartbeat_at_ = Clock::now();
  stage_ = Stage::kWorking;
  return true;
}

bool ScriptedRank::finds_daemon_frozen() {
  SimulatedMember& connection = connections_.back();
  const std::uint32_t heartbeat = connection.completion_queue().heartbeat.load();
  if (std::exchange(last_heartbeat_, heartbeat) != heartbeat) last_heartbeat_at_ = Clock::now();
  if (Clock::now() - last_heartbeat_at_ <
      std::chrono::milliseconds(connection.segment_info.peer_timeout_ms)) {
    return false;
  }
  // The daemon may still write to the buffers when it resumes, so they are not checked later. But
  // no other rank may get a result that was computed from their new contents.
  connection.abort(shm::AbortReason::kDaemonSilent);
  overwrite_buffers();
  overwritten_.clear();
  end(shm::Leave{});
  return true;
}

bool ScriptedRank::work() {
  SimulatedMember& connection = connections_.back();
  const shm::CompletionQueue& completion_queue = connection.completion_queue();
  const bool has_failed = completion_queue.collectives_failed.load() != 0;
  if (checked_ < completion_queue.completed.load()) {
    check_result(checked_++);
    memberships_.back().has_completed_a_collective = true;
  } else if (checked_ == script_.sums.size()) {
    succeeded_ = true;
    end(shm::Leave{});
  } else if (has_failed) {
    memberships_.back().failure = completion_queue.collectives_error.get();
    overwrite_buffers();
    connection.abort(shm::AbortReason::kShrinking);
    stage_ = Stage::kFailing;
  } else if (connection.posted < std::min(script_.sums.size(), checked_ + Script::kMaxPending)) {
    post_next();
  } else {
    return false;
  }
  return true;
}

std::span<std::uint32_t> ScriptedRank::words_of(std::uint64_t call) const {
  auto* all = reinterpret_cast<std::uint32_t*>(memory_->data());
  return {all + call % Script::kMaxPending * Script::kMaxWords, script_.sums[call].count};
}

// Inlining this saves a tenth of the time of a schedule.
inline std::uint32_t ScriptedRank::input(int rank, std::uint64_t call, std::size_t i) const {
  return static_cast<std::uint32_t>(i * 2654435761U + call * 40503 + memberships_.size() * 977 + 1)
         << rank;
}

void ScriptedRank::post_next() {
  SimulatedMember& connection = connections_.back();
  const std::span<std::uint32_t> words = words_of(connection.posted);
  for (std::size_t i = 0; i < words.size(); ++i)
    words[i] = input(first_rank_, connection.posted, i);
  connection.post_sum(
      static_cast<std::uint64_t>(reinterpret_cast<std::byte*>(words.data()) - memory_->data()),
      words.size(), kTimeoutMs, script_.sums[connection.posted].algorithm);
}

void ScriptedRank::check_result(std::uint64_t call) const {
  const shm::Completion& completion =
      connections_.back().completion_queue().completions[call % shm::kQueueDepth];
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

void ScriptedRank::overwrite_buffers() {
  for (std::uint64_t call = checked_; call < connections_.back().posted; ++call) {
    overwritten_.push_back(words_of(call));
    std::fill(overwritten_.back().begin(), overwritten_.back().end(), kPoison);
  }
}

void ScriptedRank::check_buffers() const {
  for (const std::span<std::uint32_t> words : overwritten_) {
    if (std::all_of(words.begin(), words.end(), [](auto it) { return it == kPoison; })) continue;
    throw std::logic_error(concat("rank ", first_rank_, "'s buffer was written after its error"));
  }
}

}  // namespace huddle::simulation
