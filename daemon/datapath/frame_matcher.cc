#include "daemon/datapath/frame_matcher.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "shm/memory/control_segment.h"

namespace huddle::daemon {

void Transfers::send(Node to, const FrameId& id, std::span<const std::byte> payload,
                     bool is_volatile) {
  add();
  ++sending_;
  if (receivers_.empty() || receivers_.back() != to) receivers_.push_back(to);
  routes_.send_zcopy(to, id, payload, *this, is_volatile);
}

void Transfers::add() {
  if (pending_++ == 0) receivers_.clear();
}

void Transfers::sent() {
  --pending_;
  --sending_;
  routes_.on_sent();
}

void Transfers::abandon() {
  pending_ = 0;
  if (std::exchange(sending_, 0) == 0) return;
  for (const Node node : receivers_) routes_.withdraw(node, *this);
}

void FrameMatcher::receive(Node from, const FrameId& id, std::span<std::byte> buffer,
                           Transfers& transfers) {
  transfers.add();
  const auto found = entries_.try_emplace(key_of(from, id)).first;
  found->second.transfers = &transfers;
  found->second.buffer = buffer;
  complete_if_matched(found);
}

std::optional<std::string> FrameMatcher::take(Node from, const FrameId& id) {
  const auto found = entries_.find(key_of(from, id));
  if (found == entries_.end() || !found->second.arrived) return std::nullopt;
  std::string payload(reinterpret_cast<const char*>(found->second.unexpected.get()),
                      found->second.unexpected_bytes);
  entries_.erase(found);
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
  first_live_call_ = std::max(first_live_call_, call);
  while (!entries_.empty() && std::get<0>(entries_.begin()->first) < first_live_call_) {
    entries_.erase(entries_.begin());
  }
  credits_.erase(credits_.begin(), credits_.lower_bound({first_live_call_, Node{0}}));
}

std::byte* FrameMatcher::recv_buffer(Node from, const FrameHeader& header) {
  if (header.call < first_live_call_ || header.kind == FrameKind::kCredit) return nullptr;
  MatchEntry& entry = entries_[key_of(from, header)];
  if (!entry.unexpected) {
    if (entry.transfers != nullptr && entry.buffer.size() == header.bytes) {
      return entry.buffer.data();
    }
    entry.charge = account_.charge(Resource::kMemory, header.bytes + 2 * sizeof entry);
    entry.unexpected = scratch_.acquire(header.bytes);
    entry.unexpected_bytes = header.bytes;
  }
  return entry.unexpected_bytes == header.bytes ? entry.unexpected.get() : nullptr;
}

void FrameMatcher::on_recv(Node from, const FrameHeader& header) {
  if (header.call < first_live_call_) return;
  if (header.kind == FrameKind::kCredit) {
    if (header.call - first_live_call_ < shm::kQueueDepth)
      credits_[{header.call, from}] = header.slice;
    return;
  }
  // A link does not call recv_buffer for an empty payload, so the entry may not exist yet.
  if (header.bytes == 0) recv_buffer(from, header);
  const auto found = entries_.find(key_of(from, header));
  if (found == entries_.end()) return;
  found->second.arrived = true;
  complete_if_matched(found);
}

void FrameMatcher::complete_if_matched(MatchTable::iterator found) {
  const MatchEntry& entry = found->second;
  if (!entry.arrived || entry.transfers == nullptr) return;
  if (entry.unexpected && entry.unexpected_bytes + entry.buffer.size() != 0) {
    // A frame of the wrong size belongs to a mismatched call, which the signature check will
    // report.
    if (entry.unexpected_bytes != entry.buffer.size()) return;
    std::memcpy(entry.buffer.data(), entry.unexpected.get(), entry.unexpected_bytes);
  }
  --entry.transfers->pending_;
  entries_.erase(found);
}

}  // namespace huddle::daemon
