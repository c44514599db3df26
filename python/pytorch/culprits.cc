#include "python/pytorch/culprits.h"

#include <deque>
#include <mutex>
#include <utility>

#include "python/pytorch/process.h"

namespace huddle::pytorch {
namespace {

/// A group that fails gives each of its pending calls a message of its own.
constexpr std::size_t kMaxCulpritsKept = 1 << 14;

struct Culprits {
  std::mutex mutex;
  /// Messages and global ranks, the newest first.
  std::deque<std::pair<std::string, int>> recent;
};

}  // namespace

void note_culprit(const Failure& failure, const GroupIdentity& group) {
  const auto culprit = static_cast<std::size_t>(failure.culprit);
  if (culprit >= group.world_ranks.size()) return;
  Culprits& culprits = per_process<Culprits>();
  const std::lock_guard lock(culprits.mutex);
  culprits.recent.emplace_front(failure.message, group.world_ranks[culprit]);
  if (culprits.recent.size() > kMaxCulpritsKept) culprits.recent.pop_back();
}

std::optional<int> find_culprit(const std::string& text) {
  Culprits& culprits = per_process<Culprits>();
  const std::lock_guard lock(culprits.mutex);
  for (const auto& [message, rank] : culprits.recent) {
    if (text.find(message) != std::string::npos) return rank;
  }
  return std::nullopt;
}

}  // namespace huddle::pytorch
