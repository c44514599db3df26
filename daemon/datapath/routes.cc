#include "daemon/datapath/routes.h"

#include <algorithm>
#include <stdexcept>

namespace huddle::daemon {
namespace {

FrameHeader header_for(const RouteToken& token, const FrameId& id, const Payload& payload) {
  // The receiver would close the link on such a frame, and other groups need the link.
  if (payload.bytes.size() > kMaxFrameBytes) throw std::length_error("a frame is too large");
  return {token,    id.call, id.kind,
          id.slice, id.tag,  static_cast<std::uint32_t>(payload.bytes.size())};
}

}  // namespace

void Routes::send_message(Node to, const FrameId& id, std::string_view message) {
  // The transport only reads it.
  auto* bytes = reinterpret_cast<std::byte*>(const_cast<char*>(message.data()));
  send(to, id, {.payload = {{bytes, message.size()}}});
}

bool Routes::send(Node to, const FrameId& id, Send send) {
  const FrameRoute& route = table_.route_to(to);
  send.header = header_for(route.outgoing, id, send.payload);
  return transport_.send(route.node, share_, std::move(send));
}

void Routes::receive(Node from, const FrameId& id, Receive receive) {
  receive.header = header_for(table_.route_to(from).incoming, id, receive.payload);
  transport_.receive(std::move(receive));
}

void Routes::cancel(const std::shared_ptr<Waiter>& waiter) {
  transport_.cancel(*waiter);
  cancelled_.push_back(waiter);
}

void Routes::release_sends(Node to) {
  if (const FrameRoute* route = table_.find_route(to))
    transport_.release_sends(route->node, route->outgoing);
}

bool Routes::is_draining() {
  std::erase_if(cancelled_, [](const auto& it) { return it.expired(); });
  return !cancelled_.empty();
}

std::size_t Routes::capacity(Node node) const {
  // A rate that was measured with too little under way is too low. So twice as much is allowed, and
  // never less than what 2.5 Gbit/s would need.
  constexpr double kLeastRate = 2.5e9 / 8;
  constexpr std::size_t kHeldByTwoSockets = 6 * kMaxFrameBytes;
  if (table_.find_route(node) == nullptr) return 0;
  const FrameRoute& route = *table_.find_route(node);
  PathEstimate path = transport_.estimate(route.node);
  if (path.round_trip == Duration() && route.timing != nullptr) {
    path.round_trip = route.timing->shortest_round_trip;
  }
  const double on_the_wire = 2 * std::max(path.bytes_per_second, kLeastRate) *
                             std::chrono::duration<double>(path.round_trip).count();
  // Likewise, a link can find out that more connections help only if there is enough to fill them.
  // Where they do not help, the frames of a narrow window stay in the cache.
  const bool may_widen = route.leaves_machine && !path.is_one_enough;
  const std::size_t held = std::max(path.held_bytes, may_widen ? kHeldByTwoSockets : 0);
  return static_cast<std::size_t>(std::min(on_the_wire, 1e12)) + 2 * held;
}

std::size_t Routes::largest_capacity() const {
  std::size_t largest = 0;
  for (const Node node : table_.contacts()) largest = std::max(largest, capacity(node));
  return largest;
}

}  // namespace huddle::daemon
