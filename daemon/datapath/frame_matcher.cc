#include "daemon/datapath/frame_matcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "shm/memory/control_segment.h"

namespace huddle::daemon {

void Transfers::send(Node to, const FrameId& id, std::span<const std::byte> payload) {
  add_send(to);
  routes_.send_zcopy(to, id, payload, *this);
}

void Transfers::send_from_rank(Node to, const FrameId& id, std::span<const std::byte> payload) {
  // Up to here, a copy costs less than a seal's system call.
  constexpr std::size_t kLargestCopied = 64 << 10;
  if (payload.size() <= kLargestCopied) {
    add_send(to);
    routes_.send_bcopy(to, id, {reinterpret_cast<const char*>(payload.data()), payload.size()},
                       this);
    return;
  }
  send(to, {id.call, FrameKind::kUncommittedData, id.slice, id.tag}, payload);
  unsealed_.emplace_back(to, FrameId{id.call, FrameKind::kCommit, id.slice, id.tag});
}

bool Transfers::seal() {
  if (sending_ != 0 || unsealed_.empty()) return false;
  for (const auto& [node, id] : unsealed_) routes_.send_bcopy(node, id, {});
  unsealed_.clear();
  return true;
}

void Transfers::add() {
  if (pending_++ == 0) receivers_.clear();
}

void Transfers::add_send(Node to) {
  add();
  ++sending_;
  if (receivers_.empty() || receivers_.back() != to) receivers_.push_back(to);
}

void Transfers::sent() {
  --pending_;
  --sending_;
  routes_.on_sent();
}

void Transfers::abandon() {
  pending_ = 0;
  unsealed_.clear();
  if (std::exchange(sending_, 0) == 0) return;
  for (const Node node : receivers_) routes_.withdraw(node, *this);
}

void FrameMatcher::receive(Node from, const FrameId& id, std::span<std::byte> buffer,
                           Transfers& transfers) {
  transfers.add();
  const auto place = meetings_.try_emplace(key_of(from, id)).first;
  place->second.receiver = &transfers;
  place->second.buffer = buffer;
  settle(place);
}

std::optional<std::string> FrameMatcher::take(Node from, const FrameId& id) {
  const auto place = meetings_.find(key_of(from, id));
  if (place == meetings_.end() || !place->second.arrived) return std::nullopt;
  std::string payload(reinterpret_cast<const char*>(place->second.early.get()),
                      place->second.early_bytes);
  meetings_.erase(place);
  return payload;
}

void FrameMatcher::grant(Node to, std::uint64_t call, std::uint32_t slices) {
  routes_.send_bcopy(to, {.call = call, .kind = FrameKind::kCredit, .slice = slices}, {});
}

bool FrameMatcher::has_credit(Node to, std::uint64_t call, std::uint32_t slice) const {
  if (slice < kInitialCredit) return true;
  const auto credit = credits_.find({call, to});
  return credit != credits_.end() && slice < credit->second;
}

void FrameMatcher::retire_below(std::uint64_t call) {
  floor_ = std::max(floor_, call);
  while (!meetings_.empty() && std::get<0>(meetings_.begin()->first) < floor_) {
    meetings_.erase(meetings_.begin());
  }
  credits_.erase(credits_.begin(), credits_.lower_bound({floor_, Node{0}}));
}

std::byte* FrameMatcher::recv_buffer(Node from, const FrameHeader& header) {
  if (header.call < floor_ || header.kind == FrameKind::kCredit ||
      header.kind == FrameKind::kCommit) {
    return nullptr;
  }
  MatchEntry& meeting = meetings_[key_of(from, header)];
  if (!meeting.early) {
    if (meeting.receiver != nullptr && meeting.buffer.size() == header.bytes) {
      return meeting.buffer.data();
    }
    meeting.charge = account_.charge(Resource::kMemory, header.bytes + 2 * sizeof meeting);
    meeting.early = scratch_.borrow(header.bytes);
    meeting.early_bytes = header.bytes;
  }
  return meeting.early_bytes == header.bytes ? meeting.early.get() : nullptr;
}

void FrameMatcher::on_recv(Node from, const FrameHeader& header) {
  if (header.call < floor_ || header.kind == FrameKind::kUncommittedData) return;
  if (header.kind == FrameKind::kCredit) {
    if (header.call - floor_ < shm::kQueueDepth) credits_[{header.call, from}] = header.slice;
    return;
  }
  // A link does not ask where an empty payload goes.
  if (header.bytes == 0) recv_buffer(from, header);
  const auto place = meetings_.find(key_of(from, header));
  if (place == meetings_.end()) return;
  place->second.arrived = true;
  settle(place);
}

void FrameMatcher::settle(Meetings::iterator place) {
  const MatchEntry& meeting = place->second;
  if (!meeting.arrived || meeting.receiver == nullptr) return;
  if (meeting.early && meeting.early_bytes + meeting.buffer.size() != 0) {
    // A frame of the wrong size is from a call that does not match, which the tally will show.
    if (meeting.early_bytes != meeting.buffer.size()) return;
    std::memcpy(meeting.buffer.data(), meeting.early.get(), meeting.early_bytes);
  }
  --meeting.receiver->pending_;
  meetings_.erase(place);
}

}  // namespace huddle::daemon
