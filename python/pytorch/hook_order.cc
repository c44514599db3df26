#include "python/pytorch/hook_order.h"

#include <algorithm>
#include <utility>

namespace huddle::pytorch {
namespace {

thread_local std::shared_ptr<HookTurn> current_turn;

}  // namespace

void HookTurn::end() {
  std::unique_lock lock(mutex_);
  has_ended_ = true;
  const auto groups = std::exchange(groups_, {});
  lock.unlock();
  for (const std::shared_ptr<HookOrder>& group : groups) group->end(this);
}

const std::shared_ptr<HookTurn>& HookTurn::current() { return current_turn; }

HookTurn::Scope::Scope(std::shared_ptr<HookTurn> turn)
    : outer_(std::exchange(current_turn, std::move(turn))) {}

// The turn may end when `outer_` is destroyed, by when it is no longer the current one.
HookTurn::Scope::~Scope() { current_turn.swap(outer_); }

HookOrder::Place* HookOrder::find_place() {
  HookTurn* const turn = current_turn.get();
  if (turn == nullptr) {
    const std::thread::id self = std::this_thread::get_id();
    if (std::ranges::find(places_, self, &Place::thread) == places_.end()) return nullptr;
    return &places_.emplace_back(Place{nullptr, self});
  }
  auto place = std::ranges::find(places_, turn, &Place::turn);
  if (place == places_.end()) {
    const std::lock_guard lock(turn->mutex_);
    if (turn->has_ended_) return nullptr;
    place = places_.insert(place, {turn, turn->thread_});
    has_turns_ = true;
    turn->groups_.push_back(shared_from_this());
  }
  return place == places_.begin() ? nullptr : &*place;
}

void HookOrder::submit_in_turn(Submission submit) {
  const std::lock_guard lock(mutex_);
  if (Place* place = find_place()) {
    place->deferred.push_back(std::move(submit));
  } else {
    submit();
  }
}

void HookOrder::end(const HookTurn* turn) {
  // These own their Works, which must not be destroyed under the lock.
  std::vector<Submission> submitted;
  const std::lock_guard lock(mutex_);
  std::ranges::find(places_, turn, &Place::turn)->turn = nullptr;
  while (!places_.empty()) {
    for (Submission& submit : std::exchange(places_.front().deferred, {})) {
      submit();
      submitted.push_back(std::move(submit));
    }
    if (places_.front().turn != nullptr) break;
    places_.pop_front();
  }
  has_turns_ = !places_.empty();
}

}  // namespace huddle::pytorch
