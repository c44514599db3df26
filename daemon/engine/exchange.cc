#include "daemon/engine/exchange.h"

#include <algorithm>
#include <cstring>

namespace huddle::daemon {

void Transfers::sent() {
  --pending_;
  exchange_.on_sent_();
}

Exchange::Exchange(Transport& transport, ScratchPool& scratch, std::vector<Route> routes,
                   std::function<void()> on_sent)
    : transport_(transport),
      scratch_(scratch),
      routes_(std::move(routes)),
      on_sent_(std::move(on_sent)) {}

FrameHeader Exchange::header_for(Node to, const FrameId& id, std::size_t bytes) const {
  return {routes_[index(to)].outgoing,      id.call, id.kind, id.slice, id.tag,
          static_cast<std::uint32_t>(bytes)};
}

void Exchange::send(Node to, const FrameId& id, std::span<const std::byte> payload,
                    Transfers& transfers) {
  ++transfers.pending_;
  transport_.send(routes_[index(to)].node,
                  {header_for(to, id, payload.size()), &transfers, payload.data()});
}

void Exchange::receive(Node from, const FrameId& id, std::span<std::byte> buffer,
                       Transfers& transfers) {
  ++transfers.pending_;
  const auto place = meetings_.try_emplace(key_of(from, id)).first;
  place->second.receiver = &transfers;
  place->second.buffer = buffer;
  settle(place);
}

void Exchange::post(Node to, const FrameId& id, std::string payload) {
  const FrameHeader header = header_for(to, id, payload.size());
  transport_.send(routes_[index(to)].node, {.header = header, .owned = std::move(payload)});
}

std::optional<std::string> Exchange::take(Node from, const FrameId& id) {
  const auto place = meetings_.find(key_of(from, id));
  if (place == meetings_.end() || !place->second.arrived) return std::nullopt;
  std::string payload(reinterpret_cast<const char*>(place->second.early.get()),
                      place->second.early_bytes);
  meetings_.erase(place);
  return payload;
}

void Exchange::grant(Node to, std::uint64_t call, std::uint32_t slices) {
  post(to, {.call = call, .kind = FrameKind::kCredit, .slice = slices}, {});
}

bool Exchange::has_credit(Node to, std::uint64_t call, std::uint32_t slice) const {
  if (slice < kInitialCredit) return true;
  const auto credit = credits_.find({call, to});
  return credit != credits_.end() && slice < credit->second;
}

void Exchange::retire_below(std::uint64_t call) {
  floor_ = std::max(floor_, call);
  while (!meetings_.empty() && std::get<0>(meetings_.begin()->first) < floor_) {
    meetings_.erase(meetings_.begin());
  }
  credits_.erase(credits_.begin(), credits_.lower_bound({floor_, Node{0}}));
}

void Exchange::drop_below(std::uint64_t call) {
  retire_below(call);
  for (const Route& route : routes_) transport_.withdraw(route.node, route.outgoing, call);
}

std::byte* Exchange::landing(Node from, const FrameHeader& header) {
  if (header.call < floor_ || header.kind == FrameKind::kCredit) return nullptr;
  Meeting& meeting = meetings_[key_of(from, header)];
  if (!meeting.early) {
    if (meeting.receiver != nullptr && meeting.buffer.size() == header.bytes) {
      return meeting.buffer.data();
    }
    meeting.early = scratch_.borrow(header.bytes);
    meeting.early_bytes = header.bytes;
  }
  return meeting.early_bytes == header.bytes ? meeting.early.get() : nullptr;
}

void Exchange::landed(Node from, const FrameHeader& header) {
  if (header.call < floor_) return;
  if (header.kind == FrameKind::kCredit) {
    credits_[{header.call, from}] = header.slice;
    return;
  }
  // A link does not ask where an empty payload goes.
  if (header.bytes == 0 && landing(from, header) == nullptr) return;
  const auto place = meetings_.find(key_of(from, header));
  if (place == meetings_.end()) return;
  place->second.arrived = true;
  settle(place);
}

void Exchange::settle(Meetings::iterator place) {
  const Meeting& meeting = place->second;
  if (!meeting.arrived || meeting.receiver == nullptr) return;
  if (meeting.early) {
    // A frame of the wrong size is from a call that does not match, which the tally will show.
    if (meeting.early_bytes != meeting.buffer.size()) return;
    std::memcpy(meeting.buffer.data(), meeting.early.get(), meeting.early_bytes);
  }
  --meeting.receiver->pending_;
  meetings_.erase(place);
}

}  // namespace huddle::daemon
