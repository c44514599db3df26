#include "daemon/net/link/dispatcher.h"

#include <algorithm>
#include <limits>
#include <tuple>

namespace huddle::daemon {
namespace {

/// A socket takes only what it can soon send, but libfabric takes all that it is given. Frames
/// beyond this limit stay in the link's fair queue, where groups take turns.
std::size_t most_outstanding_in_libfabric(const PathMeter& meter) {
  // A payload takes two round trips. Twice that lets a rate grow that the limit has held down.
  const double seconds = 4 * std::chrono::duration<double>(meter.round_trip()).count();
  constexpr double kQueueSeconds = 250e-6;
  constexpr double kLeastRate = 1e9 / 8;
  return 3 * kMaxFrameBytes +
         static_cast<std::size_t>(std::max(meter.rate(), kLeastRate) * (seconds + kQueueSeconds));
}

}  // namespace

void Dispatcher::add(Connection& connection) {
  connections_.push_back(&connection);
  std::ranges::sort(connections_, {}, [](const Connection* it) {
    return std::tuple(it->slot().is_fabric == 0, it->slot().ordinal, it->slot().path);
  });
  PathState& path = path_of(connection.slot());
  ++path.connections;
  if (connection.slot().ordinal != 0) ++path.extras;
}

void Dispatcher::remove(Connection& connection) {
  std::erase(connections_, &connection);
  if (lead_ == &connection) lead_ = nullptr;
  PathState& path = path_of(connection.slot());
  --path.connections;
  if (connection.slot().ordinal != 0) --path.extras;
}

Connection* Dispatcher::lead() {
  if (connections_.empty()) return nullptr;
  if (lead_ != nullptr && lead_ != connections_.front() &&
      std::ranges::any_of(lead_->frames_, [](const auto& it) { return !it.frame->send.is_bulk; })) {
    return nullptr;
  }
  return lead_ = connections_.front();
}

bool Dispatcher::is_in_use(const Slot& first, const PathState& path) const {
  return path.connections != 0 && first.is_fabric == connections_.front()->slot().is_fabric;
}

bool Dispatcher::may_take_bulk(const Connection& connection, std::size_t backlog) {
  const Slot& slot = connection.slot();
  const PathState& path = path_of(slot);
  if (!is_in_use(slot, path)) return false;
  if (slot.is_fabric != 0 &&
      path.meter.outstanding() >= most_outstanding_in_libfabric(path.meter)) {
    return false;
  }
  // Of the path's other connections, the first `width` take bulk frames. If there are any, they
  // leave its first connection free for small calls.
  std::uint32_t better = 0;
  for (const Connection* other : connections_) {
    const Slot& its = other->slot();
    if (its.path == slot.path && its.ordinal != 0 && its.ordinal < slot.ordinal) ++better;
  }
  if (slot.ordinal == 0 ? path.extras != 0 : better >= std::max(path.meter.width(), 1U)) {
    return false;
  }
  return path.connections == connections_.size() || is_quick_enough(path, backlog);
}

// A slow path that took a frame near the end of a call would hold the call up, long after the fast
// ones had finished. So it takes one only if there is enough to keep them busy meanwhile.
bool Dispatcher::is_quick_enough(const PathState& path, std::size_t backlog) const {
  constexpr double kLeeway = 1.5;
  if (path.meter.rate() == 0 || path.meter.is_stale(Clock::now())) {
    // Until it has a rate, a path gets the same few frames as a single connection would hold.
    return path.meter.outstanding() < (path.meter.rate() == 0 ? 2 * kMaxFrameBytes : 1);
  }
  const auto time_for_next = [](const PathMeter& meter) {
    return static_cast<double>(meter.outstanding() + kMaxFrameBytes) / meter.rate();
  };
  double rate = 0;
  double soonest = std::numeric_limits<double>::infinity();
  for (const auto& [first, other] : paths_) {
    if (!is_in_use(first, other) || other.meter.rate() == 0) continue;
    rate += other.meter.rate();
    backlog += other.meter.outstanding();
    soonest = std::min(soonest, time_for_next(other.meter));
  }
  return time_for_next(path.meter) <=
         kLeeway * std::max(soonest, static_cast<double>(backlog) / rate);
}

PathEstimate Dispatcher::estimate() const {
  // One frame is being written, one is on its way, and one is being reduced.
  constexpr std::size_t kHeldBySocket = 3 * kMaxFrameBytes;
  PathEstimate all{.is_one_enough = !connections_.empty()};
  for (const auto& [first, path] : paths_) {
    if (!is_in_use(first, path)) continue;
    all.round_trip = std::max(all.round_trip, path.meter.round_trip());
    all.bytes_per_second += path.meter.rate();
    const std::uint32_t width = std::max(path.meter.width(), path.peer_width);
    all.is_one_enough &= width == 1;
    all.held_bytes += first.is_fabric != 0
                          ? 2 * most_outstanding_in_libfabric(path.meter)
                          : kHeldBySocket * std::max(std::min(path.extras, width), 1U);
  }
  if (all.held_bytes == kHeldBySocket) all.held_bytes = 0;
  return all;
}

}  // namespace huddle::daemon
