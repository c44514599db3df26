#include "daemon/datapath/frame_matcher.h"

#include <algorithm>
#include <utility>

#include "shm/memory/control_segment.h"

namespace huddle::daemon {

void FrameMatcher::receive(Node from, const FrameId& id, Payload payload, Transfers& transfers,
                           std::function<void()> then) {
  if (const auto frame = take(from, id))
    return transfers.receive_early(frame->bytes(), payload, then);
  transfers.receive(from, id, std::move(payload), std::move(then));
}

std::optional<ScratchPool::Lease> FrameMatcher::take(Node from, const FrameId& id) {
  const auto found = unexpected_.extract(key_of(from, id));
  if (!found) return std::nullopt;
  return std::move(found.mapped().payload);
}

void FrameMatcher::grant(Node to, std::uint64_t call, std::uint32_t slices) {
  routes_.send_message(to, {.call = call, .kind = FrameKind::kCredit, .slice = slices}, {});
}

bool FrameMatcher::has_credit(Node to, std::uint64_t call, std::uint32_t slice) const {
  if (slice < kInitialCredit) return true;
  const auto credit = credits_.find({call, to});
  return credit != credits_.end() && slice < credit->second;
}

void FrameMatcher::retire_below(std::uint64_t call) {
  first_live_call_ = std::max(first_live_call_, call);
  while (!unexpected_.empty() && std::get<0>(unexpected_.begin()->first) < first_live_call_) {
    unexpected_.erase(unexpected_.begin());
  }
  credits_.erase(credits_.begin(), credits_.lower_bound({first_live_call_, Node{0}}));
}

void FrameMatcher::on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) {
  if (header.call < first_live_call_) return;
  if (header.kind != FrameKind::kCredit) {
    Charge charge = account_.charge(Resource::kMemory, header.bytes + 4 * sizeof(Unexpected));
    unexpected_[key_of(from, header)] = {std::move(payload), std::move(charge)};
  } else if (header.call - first_live_call_ < shm::kQueueDepth) {
    credits_[{header.call, from}] = header.slice;
  }
}

}  // namespace huddle::daemon
