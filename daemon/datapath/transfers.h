#pragma once

#include <deque>
#include <memory>

#include "daemon/datapath/routes.h"

namespace huddle::daemon {

/// The sends and receives of one owner, such as a slice of a call. They are numbered from 0, and
/// may complete in any order.
class Transfers {
 public:
  explicit Transfers(Routes& routes) : routes_(routes) {}
  Transfers(const Transfers&) = delete;
  ~Transfers() { cancel(); }

  /// Sends without a copy, and returns the send's number. `send` needs only its payload and flags.
  std::uint64_t send(Node to, const FrameId& id, Send send);
  /// Posts a receive. See Receive for `then`.
  void receive(Node from, const FrameId& id, Payload payload, std::function<void()> then = {});
  /// The same for a frame that has arrived already. It completes at once.
  void receive_early(std::span<const std::byte> frame, const Payload& payload,
                     const std::function<void()>& then = {});
  /// Gives up on all that are unfinished. Their buffers are in use until Routes::is_draining says
  /// otherwise, but stay mapped by themselves.
  void cancel();

  bool done() const { return states_.empty(); }
  bool is_receiving() const { return receiving_ != 0; }
  bool is_done(std::uint64_t number) const {
    return number < finished_ || states_[number - finished_] == State::kDone;
  }
  /// All with lower numbers have completed.
  std::uint64_t finished() const { return finished_; }

 private:
  enum class State : std::uint8_t { kSending, kReceiving, kDone };
  class Listener;

  std::uint64_t add(State state);
  void complete(std::uint64_t number);

  Routes& routes_;
  /// A cancel leaves it to the transport, and the next transfer gets another.
  std::shared_ptr<Waiter> listener_;
  std::uint64_t finished_ = 0;
  /// From number `finished_` on.
  std::deque<State> states_;
  std::size_t receiving_ = 0;
};

}  // namespace huddle::daemon
