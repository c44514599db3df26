#pragma once

#include <cstdint>
#include <deque>
#include <vector>

#include "daemon/cluster/messages.h"

namespace huddle::daemon {

/// Makes the control messages between this node and one peer reliable, in both directions. ZeroMQ
/// reconnects by itself, but loses the messages that were under way.
///
/// The sender numbers a message and keeps it until it is acknowledged. Every envelope also names
/// the kept message that precedes it. If the receiver lacks that one, there is a gap: it drops what
/// follows, and its next Echo asks for all kept messages again.
class ControlSequence {
 public:
  /// Numbers the message and keeps it, if it must not be lost. Returns its place.
  Sequencing add(const ControlMessage& message);
  /// The kept messages, oldest first, with their places.
  std::vector<std::pair<Sequencing, ControlMessage>> kept() const;

  /// Takes in the place of a message from the peer. Returns false if the message must be dropped,
  /// because it has come before or an earlier one is missing.
  bool accept(const Sequencing& place);
  bool is_gap_before(const Sequencing& place) const { return place.previous > received_; }

  /// The number of the newest message that has not been acknowledged, or 0.
  std::uint64_t last_kept() const { return kept_.empty() ? 0 : kept_.back().first; }
  bool keeps_any_up_to(std::uint64_t number) const {
    return !kept_.empty() && kept_.front().first <= number;
  }
  /// Whether the peer has once dropped its state for this node, and its unsent messages with it.
  bool was_forgotten() const { return was_forgotten_; }

 private:
  std::deque<std::pair<std::uint64_t, ControlMessage>> kept_;
  std::uint64_t received_ = 0;
  bool was_acknowledged_ = false;
  bool was_forgotten_ = false;
};

}  // namespace huddle::daemon
