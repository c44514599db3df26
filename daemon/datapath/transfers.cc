#include "daemon/datapath/transfers.h"

#include "kernels/copy.h"

namespace huddle::daemon {

class Transfers::Listener final : public Waiter {
 public:
  explicit Listener(Transfers& transfers) : transfers_(transfers), routes_(transfers.routes_) {}

  void on_complete(std::uint64_t cookie) override {
    transfers_.complete(cookie);
    routes_.wake();
  }
  bool are_buffers_intact() const override { return !routes_.has_aborted_rank(); }

 private:
  Transfers& transfers_;
  const Routes& routes_;
};

std::uint64_t Transfers::add(State state) {
  if (!listener_) listener_ = std::make_shared<Listener>(*this);
  if (state == State::kReceiving) ++receiving_;
  states_.push_back(state);
  return finished_ + states_.size() - 1;
}

void Transfers::complete(std::uint64_t number) {
  if (std::exchange(states_[number - finished_], State::kDone) == State::kReceiving) --receiving_;
  for (; !states_.empty() && states_.front() == State::kDone; ++finished_) states_.pop_front();
}

std::uint64_t Transfers::send(Node to, const FrameId& id, Send send) {
  const std::uint64_t number = send.cookie = add(State::kSending);
  send.waiter = listener_;
  if (routes_.send(to, id, std::move(send))) complete(number);
  return number;
}

void Transfers::receive(Node from, const FrameId& id, Payload payload, std::function<void()> then) {
  const std::uint64_t number = add(State::kReceiving);
  routes_.receive(from, id, {{}, std::move(payload), listener_, number, std::move(then)});
}

void Transfers::receive_early(std::span<const std::byte> frame, const Payload& payload,
                              const std::function<void()>& then) {
  const std::uint64_t number = add(State::kReceiving);
  // A frame of the wrong size belongs to a mismatched call, which the signature check will report.
  if (frame.size() != payload.bytes.size()) return;
  kernels::copy(payload.bytes.data(), frame.data(), frame.size());
  if (then) then();
  complete(number);
}

void Transfers::cancel() {
  if (done()) return;
  routes_.cancel(std::exchange(listener_, nullptr));
  finished_ += std::exchange(states_, {}).size();
  receiving_ = 0;
}

}  // namespace huddle::daemon
