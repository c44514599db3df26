#include "daemon/net/link/link.h"

#include <algorithm>

namespace huddle::daemon {
namespace {

/// Up to this size, a copy costs less than the system calls of an acknowledgement.
constexpr std::size_t kAlwaysCopied = 64 << 10;
/// A little more is copied for each microsecond of the round trip that waiting would add.
constexpr std::size_t kCopiedPerMicrosecond = 1 << 10;
/// This fills 40 Gbit/s at a round trip of 50 ms, and bounds what a peer that does not acknowledge
/// frames can make this node keep.
constexpr std::size_t kMaxKeptBytes = 256 << 20;
/// Limits how far the numbers that are in flight may be apart, and so what the receiver remembers.
constexpr std::size_t kMaxNumbersInFlight = 1 << 20;

}  // namespace

// Sending.

std::shared_ptr<OutgoingFrame> Link::copy_of(const Send& send) const {
  return std::make_shared<OutgoingFrame>(send, services_.scratch.copy_of(send.payload.bytes));
}

bool Link::send(const Share& share, Send send) {
  const Lock lock(mutex_);
  // A small payload is released at once, so that its call need not wait for another turn of the
  // loop. On a link that is backed up, that would only let the call run ahead, and its successor
  // wait twice.
  const bool is_copied = !send.waiter || (send.header.bytes <= kAlwaysCopied && backlog_ == 0);
  auto frame = is_copied ? copy_of(send) : nullptr;
  // The group is about to fail, so the waiter need not hear of this.
  if (is_copied && send.is_volatile && !send.waiter->are_buffers_intact()) return false;
  if (!is_copied) frame = std::make_shared<OutgoingFrame>(std::move(send), services_.completions);

  if (frame->send.header.kind == FrameKind::kLast) {
    fences_.push_back({share, std::move(frame)});
    release_fences();
  } else {
    const bool is_bulk = frame->send.is_bulk;
    if (is_bulk) backlog_ += frame->wire_bytes();
    queue_.push(share, std::move(frame), /*is_urgent=*/!is_bulk);
  }
  wake_connections();
  return is_copied;
}

void Link::release_sends(const std::function<bool(const Send&)>& test) {
  const Lock lock(mutex_);
  queue_.erase_if([&](const auto& frame) {
    if (!frame->send.waiter || !test(frame->send)) return false;
    if (frame->send.is_bulk) backlog_ -= frame->wire_bytes();
    return true;
  });
  // A frame that has a number must still be sent, and a connection may be in the middle of it. The
  // copy of a volatile one is never committed.
  const auto replace_in = [&](std::deque<NumberedFrame>& frames) {
    for (NumberedFrame& numbered : frames) {
      const Send& original = numbered.frame->send;
      if (!original.waiter || !test(original)) continue;
      auto copy = copy_of(original);
      copy->send.is_volatile = original.is_volatile;
      numbered.frame = std::move(copy);
    }
  };
  replace_in(for_lead_);
  replace_in(for_any_);
  for (Connection* connection : dispatcher_.connections()) replace_in(connection->frames_);
  release_fences();
  wake_connections();
}

void Link::ping() {
  const Lock lock(mutex_);
  for (Connection* connection : dispatcher_.connections()) {
    connection->is_ping_due_ = true;
    connection->wake();
  }
}

bool Link::has_work_for(const Connection& connection) {
  const bool may_number = !queue_.empty() && kept_bytes_ < kMaxKeptBytes &&
                          are_acknowledged_.size() < kMaxNumbersInFlight;
  if ((!for_lead_.empty() || (may_number && queue_.is_next_urgent())) &&
      dispatcher_.lead() == &connection) {
    return true;
  }
  return backlog_ != 0 && (!for_any_.empty() || may_number) &&
         dispatcher_.may_take_bulk(connection, backlog_);
}

// One connection is woken for bulk frames. If any are left when it has taken one, it wakes the
// next.
void Link::wake_connections() {
  if (queue_.empty() && for_lead_.empty() && for_any_.empty()) return;
  for (Connection* connection : dispatcher_.connections()) {
    if (!connection->is_idle_ || !has_work_for(*connection)) continue;
    connection->is_idle_ = false;
    connection->wake();
    if (connection != dispatcher_.lead()) return;
  }
}

const NumberedFrame* Link::frame_at(const Lock& /*lock*/, Connection& connection,
                                    std::uint64_t index) {
  const std::uint64_t place = index - connection.acknowledged_;
  if (place == connection.frames_.size()) {
    connection.is_idle_ = !assign_next(connection);
    wake_connections();
    if (place == connection.frames_.size()) return nullptr;
  }
  return &connection.frames_[place];
}

bool Link::assign_next(Connection& connection) {
  for (; has_work_for(connection); number_next()) {
    if (!for_lead_.empty() && dispatcher_.lead() == &connection) {
      connection.frames_.push_back(std::move(for_lead_.front()));
      for_lead_.pop_front();
    } else if (!for_any_.empty() && dispatcher_.may_take_bulk(connection, backlog_)) {
      connection.frames_.push_back(std::move(for_any_.front()));
      for_any_.pop_front();
    } else {
      continue;
    }
    const OutgoingFrame& frame = *connection.frames_.back().frame;
    Dispatcher::PathState& path = dispatcher_.path_of(connection.slot());
    path.bytes_sent += frame.wire_bytes();
    if (!frame.send.is_bulk) return true;
    backlog_ -= frame.wire_bytes();
    has_had_bulk_.store(true, std::memory_order_relaxed);
    const std::uint32_t width = path.meter.width();
    path.meter.on_assigned(frame.wire_bytes(), Clock::now());
    if (path.meter.width() != width) report_connections();
    return true;
  }
  return false;
}

void Link::number_next() {
  std::shared_ptr<OutgoingFrame> frame;
  queue_.serve_next([&](auto& next, std::size_t& bytes) {
    frame = std::move(next);
    bytes = frame->wire_bytes();
    return true;
  });
  if (frame->send.waiter && frame->send.header.bytes <= largest_copied_) {
    auto copy = copy_of(frame->send);
    copy->send.is_volatile = frame->send.is_volatile && !frame->is_intact();
    frame = std::move(copy);
  }
  kept_bytes_ += frame->wire_bytes();
  (frame->send.is_bulk ? for_any_ : for_lead_)
      .push_back({floor_ + are_acknowledged_.size(), std::move(frame)});
  are_acknowledged_.push_back(false);
}

WireHeader Link::header_for(const Lock& /*lock*/, const Connection& connection,
                            const NumberedFrame* frame) {
  WireHeader header{
      .floor = floor_,
      .width = static_cast<std::uint16_t>(dispatcher_.path_of(connection.slot()).meter.width())};
  if (frame == nullptr) return header;
  const Send& send = frame->frame->send;
  header.frame = send.header;
  header.number = frame->number;
  if (send.waiter || send.is_bulk || send.header.kind == FrameKind::kLast) {
    header.flags |= WireHeader::kAwaitsAck;
  }
  if (send.is_bulk) header.flags |= WireHeader::kIsBulk;
  if (send.is_volatile) header.flags |= WireHeader::kAwaitsCommit;
  return header;
}

void Link::acknowledge(Connection& connection, std::uint64_t frames) {
  std::size_t bulk_bytes = 0;
  for (; frames != 0; --frames, ++connection.acknowledged_, connection.frames_.pop_front()) {
    const auto& [number, frame] = connection.frames_.front();
    kept_bytes_ -= frame->wire_bytes();
    if (frame->send.is_bulk) bulk_bytes += frame->wire_bytes();
    are_acknowledged_[number - floor_] = true;
  }
  for (; !are_acknowledged_.empty() && are_acknowledged_.front(); ++floor_) {
    are_acknowledged_.pop_front();
  }
  if (bulk_bytes != 0) {
    PathMeter& meter = dispatcher_.path_of(connection.slot()).meter;
    const std::uint32_t width = meter.width();
    meter.on_acknowledged(bulk_bytes, Clock::now());
    if (meter.width() != width) report_connections();
    release_fences();
  }
  wake_connections();
}

bool Link::any_unacknowledged(const auto& test) const {
  const auto any_in = [&](const std::deque<NumberedFrame>& frames) {
    return std::ranges::any_of(frames, [&](const auto& it) { return test(it.frame->send); });
  };
  return any_in(for_lead_) || any_in(for_any_) ||
         queue_.any_of([&](const auto& frame) { return test(frame->send); }) ||
         std::ranges::any_of(dispatcher_.connections(), any_in, &Connection::frames_);
}

void Link::release_fences() {
  std::erase_if(fences_, [this](const Fence& fence) {
    const RouteToken& group = fence.frame->send.header.route_token;
    if (any_unacknowledged(
            [&](const Send& it) { return it.is_bulk && it.header.route_token == group; })) {
      return false;
    }
    queue_.push(fence.share, fence.frame, /*is_urgent=*/true);
    return true;
  });
}

// Connections.

void Link::attach(Connection& connection) {
  const Lock lock(mutex_);
  connection.is_attached_ = true;
  connection.is_ping_due_ = std::exchange(has_opened_, true);
  Connection* const old_lead = dispatcher_.lead();
  dispatcher_.add(connection);
  connection.wake();
  if (old_lead != nullptr && dispatcher_.lead() == nullptr) {
    old_lead->is_ping_due_ = true;
    old_lead->wake();
  }
}

void Link::detach(Connection& connection) {
  const Lock lock(mutex_);
  if (!std::exchange(connection.is_attached_, false)) return;
  dispatcher_.remove(connection);
  for (NumberedFrame& numbered : std::exchange(connection.frames_, {})) {
    const bool is_bulk = numbered.frame->send.is_bulk;
    if (is_bulk) {
      backlog_ += numbered.frame->wire_bytes();
      dispatcher_.path_of(connection.slot()).meter.on_lost(numbered.frame->wire_bytes());
    }
    (is_bulk ? for_any_ : for_lead_).push_back(std::move(numbered));
  }
  std::ranges::sort(for_any_, {}, &NumberedFrame::number);
  std::ranges::sort(for_lead_, {}, &NumberedFrame::number);
  wake_connections();
}

void Link::note_round_trip(const Slot& slot, Duration round_trip) {
  const Lock lock(mutex_);
  dispatcher_.path_of(slot).meter.note_round_trip(round_trip);
  const auto microseconds = static_cast<std::size_t>(round_trip / std::chrono::microseconds(1));
  largest_copied_ =
      std::min(largest_copied_, std::max(microseconds * kCopiedPerMicrosecond, kAlwaysCopied));
}

void Link::report_connections() {
  services_.completions.push(Completions::LinkNews{node_, /*concerns_connections=*/true});
}

// Receiving.

bool Link::on_header(Connection& connection, const WireHeader& header, std::uint64_t sent) {
  header.check();
  const Lock lock(mutex_);
  if (!connection.is_attached_) return false;
  const std::uint32_t frames =
      header.acknowledged - static_cast<std::uint32_t>(connection.acknowledged_);
  if (frames > sent - connection.acknowledged_) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it acknowledged a frame that was never sent");
  }
  if (frames != 0) acknowledge(connection, frames);

  const std::uint32_t width = std::min<std::uint32_t>(header.width, PathMeter::kMaxWidth);
  if (std::exchange(dispatcher_.path_of(connection.slot()).peer_width, width) < width) {
    report_connections();
  }
  if (header.has(WireHeader::kIsBulk)) has_had_bulk_.store(true, std::memory_order_relaxed);
  if (header.floor > received_below_) {
    received_below_ = header.floor;
    received_ahead_.erase(received_ahead_.begin(), received_ahead_.lower_bound(header.floor));
  }
  if (header.number == 0 || !is_new(header.number)) return false;
  if (header.number - received_below_ > kMaxNumbersInFlight) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it sent a frame out of turn");
  }
  return true;
}

bool Link::is_new(std::uint64_t number) const {
  return number >= received_below_ && !received_ahead_.contains(number);
}

bool Link::accept(const Lock& /*lock*/, std::uint64_t number) {
  if (!is_new(number)) return false;
  if (number == received_below_) {
    ++received_below_;
  } else {
    received_ahead_.insert(number);
  }
  while (received_ahead_.erase(received_below_) != 0) ++received_below_;
  return true;
}

void Link::count_received(std::size_t bytes) {
  bytes_received_.fetch_add(bytes, std::memory_order_relaxed);
  if (!has_news_.exchange(true, std::memory_order_relaxed)) {
    services_.completions.push(Completions::LinkNews{node_});
  }
}

// What the event loop asks.

PathEstimate Link::estimate() {
  const Lock lock(mutex_);
  return dispatcher_.estimate();
}

LinkState Link::state() {
  using Stage = LinkState::Stage;
  const Lock lock(mutex_);
  const Stage closed = has_opened_ ? Stage::kBroken : Stage::kOpening;
  return {dispatcher_.connections().empty() ? closed : Stage::kOpen,
          !queue_.empty() || kept_bytes_ != 0,
          {bytes_sent_.load(), bytes_received_.load()}};
}

std::vector<Link::PathReport> Link::paths() {
  const Lock lock(mutex_);
  std::vector<PathReport> all;
  for (const auto& [slot, path] : dispatcher_.paths()) {
    all.push_back(
        {slot, path.connections, std::max(path.meter.width(), path.peer_width), path.bytes_sent});
  }
  return all;
}

std::uint64_t Link::next_number() {
  const Lock lock(mutex_);
  return floor_ + are_acknowledged_.size();
}

// A fence waits only while its group has other frames, so it needs no check of its own.
bool Link::has_unacknowledged(const RouteToken& route_token) {
  const Lock lock(mutex_);
  return any_unacknowledged([&](const Send& it) { return it.header.route_token == route_token; });
}

bool Link::is_drained() {
  const Lock lock(mutex_);
  return queue_.empty() && fences_.empty() && for_lead_.empty() && for_any_.empty();
}

}  // namespace huddle::daemon
