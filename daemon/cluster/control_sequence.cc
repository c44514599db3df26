#include "daemon/cluster/control_sequence.h"

namespace huddle::daemon {
namespace {

/// All sequences draw their numbers from here. So the sequence for a peer that was forgotten, and
/// is met again, starts above the last number that the peer has seen.
std::uint64_t last_number = 0;

/// The rest are repeated by their senders, or serve only a survey. So a silent peer makes
/// this node keep no more than the few messages that each of its groups sends in its life.
bool must_arrive(const ControlMessage& message) {
  return std::holds_alternative<ForGroup>(message);
}

}  // namespace

Sequencing ControlSequence::add(const ControlMessage& message) {
  Sequencing place{.previous = last_kept(), .acknowledged = received_};
  if (must_arrive(message)) kept_.emplace_back(place.number = ++last_number, message);
  return place;
}

std::vector<std::pair<Sequencing, ControlMessage>> ControlSequence::kept() const {
  std::vector<std::pair<Sequencing, ControlMessage>> all;
  all.reserve(kept_.size());
  std::uint64_t previous = 0;
  for (const auto& [number, message] : kept_) {
    all.emplace_back(Sequencing{number, std::exchange(previous, number), received_}, message);
  }
  return all;
}

bool ControlSequence::accept(const Sequencing& place) {
  while (keeps_any_up_to(place.acknowledged)) kept_.pop_front();
  was_forgotten_ |= was_acknowledged_ && place.acknowledged == 0;
  was_acknowledged_ |= place.acknowledged != 0;

  if (place.number == 0) return true;
  if (place.number <= received_ || is_gap_before(place)) return false;
  received_ = place.number;
  return true;
}

}  // namespace huddle::daemon
