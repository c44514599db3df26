#pragma once

#include "libclient/call/p2p_request.h"
#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// Records a send or a receive that has ended in the lane, for the daemon's metrics and traces.
inline void record_p2p(RankQueues& queues, const P2pRequest& request, huddle_status status,
                       Time ended, Duration copying) {
  shm::P2pArea& area = queues.segment().p2p_area(queues.local_rank());
  const std::size_t bytes = request.buffer.bytes;
  const Duration duration = std::max(ended - request.posted_at, Duration());
  copying = std::clamp(copying, Duration(), duration);
  if (status == HUDDLE_OK) {
    shm::PhaseTimes phases{};
    phases[index(shm::Phase::kWaiting)] = (duration - copying).count();
    phases[index(shm::Phase::kCopying)] = copying.count();
    area.sums[request.is_send ? 1 : 0][shm::size_class_of(bytes)].add(bytes, phases);
  }
  const std::uint64_t number = area.recorded.load(std::memory_order_relaxed);
  area.records[number % shm::P2pArea::kRecords] = {
      .id = request.id,
      .tag = request.tag,
      .bytes = bytes,
      .posted = queues.to_shared_clock(request.posted_at),
      .ended = queues.to_shared_clock(ended),
      .copying = copying.count(),
      .awaited = request.is_awaited ? queues.to_shared_clock(request.awaited_at) : INT64_MAX,
      .peer = request.peer,
      .is_send = request.is_send,
      .status = static_cast<std::int16_t>(status)};
  area.recorded.store(number + 1, std::memory_order_release);
}

}  // namespace huddle::client
