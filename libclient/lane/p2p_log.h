#pragma once

#include "libclient/call/p2p_request.h"
#include "libclient/call/rank_queues.h"

namespace huddle::client {

/// Records a send or a receive that has ended in the lane, for the daemon's metrics and traces.
inline void record_p2p(shm::P2pArea& area, const shm::P2pRecord& record) {
  if (record.status == HUDDLE_OK) {
    shm::CallSums& sums = area.sums[record.is_send][shm::size_class_of(record.bytes)];
    sums.count(record.bytes, record.ended - record.posted);
    sums.add_time(shm::Phase::kWaiting, record.ended - record.posted - record.copying);
    sums.add_time(shm::Phase::kCopying, record.copying);
  }
  const std::uint64_t number = area.recorded.load(std::memory_order_relaxed);
  area.records[number % shm::P2pArea::kRecords] = record;
  area.recorded.store(number + 1, std::memory_order_release);
}

inline void record_p2p(RankQueues& queues, const P2pRequest& request, huddle_status status,
                       Time ended, Duration copying) {
  ended = std::max(ended, request.posted_at);
  record_p2p(
      queues.segment().p2p_area(queues.local_rank()),
      {.id = request.id,
       .tag = request.tag,
       .bytes = request.buffer.bytes,
       .posted = queues.to_shared_clock(request.posted_at),
       .ended = queues.to_shared_clock(ended),
       .copying = std::clamp(copying, Duration(), ended - request.posted_at).count(),
       .awaited = request.is_awaited ? queues.to_shared_clock(request.awaited_at) : INT64_MAX,
       .peer = request.peer,
       .is_send = request.is_send,
       .status = static_cast<std::int16_t>(status)});
}

}  // namespace huddle::client
