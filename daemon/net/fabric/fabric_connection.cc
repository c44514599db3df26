#include "daemon/net/fabric/fabric_connection.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cstring>

#include "daemon/runtime/timeouts.h"
#include "kernels/copy.h"

namespace huddle::daemon {
namespace {

using Kind = FabricEndpoint::Operation::Kind;

constexpr std::size_t kMaxMessagesInFlight = 64;
/// An honest peer stays far below this.
constexpr std::size_t kMaxArrivals = 1 << 16;
constexpr std::size_t kMaxEarlyMessages = 1 << 10;
/// In a one-way stream, the sender may drop its copies after this many frames.
constexpr std::uint64_t kAckEveryFrames = 64;

StatusError nonsense() {
  return {HUDDLE_ERROR_DAEMON_LOST, "it sent a message that makes no sense"};
}

}  // namespace

FabricConnection::FabricConnection(EventLoop& loop, FabricEndpoint& endpoint,
                                   std::shared_ptr<Link> link, const Terms& terms,
                                   std::unique_ptr<TcpStream> lifeline)
    : Connection(terms.slot),
      loop_(loop),
      endpoint_(endpoint),
      link_(std::move(link)),
      terms_(terms),
      lifeline_(std::move(lifeline)),
      // The end that accepted is ready first, so the other one begins.
      is_ping_due_(terms.has_dialled),
      awaited_since_(loop.running_time()),
      stall_check_(loop, [this] { check_for_stall(); }) {
  lifeline_watch_.emplace(loop, lifeline_->fd(), EPOLLIN, [this](std::uint32_t) {
    // What the other end sent before it closed may still be unread, and be needed.
    for (int i = 0; i < 64 && endpoint_.read_completions();) ++i;
    try {
      char byte = 0;
      const auto bytes = lifeline_->read(std::array{iovec{&byte, 1}});
      if (bytes == 0) return;
      if (bytes) throw nonsense();
      throw StatusError(
          HUDDLE_ERROR_DAEMON_LOST,
          is_open_ ? kClosedByPeer : "it gave up before anything came through libfabric");
    } catch (const StatusError& error) {
      fail(error);
    }
  });
  endpoint_.add(*this, terms.own, terms.peer);
  stall_check_.set_after(terms.first_contact);
  endpoint_.schedule(*this);
}

void FabricConnection::leave() {
  link_->detach(*this);
  endpoint_.remove(*this);
  lifeline_watch_.reset();
  stall_check_.set(kNever);
  arrivals_.clear();
}

void FabricConnection::fail(const StatusError& reason) {
  if (fault_) return;
  fault_ = reason;
  leave();
  link_->report_connections();
}

void FabricConnection::check_for_stall() {
  if (awaited_since_ == kNever) return;
  const Duration limit = is_open_ ? Duration(Timeouts::kStalledConnection) : terms_.first_contact;
  const Duration left = awaited_since_ + limit - loop_.running_time();
  if (left > Duration()) return stall_check_.set_after(left);
  fail(StatusError(HUDDLE_ERROR_DAEMON_LOST,
                   concat("no answer through libfabric in ", in_whole_seconds(limit))));
}

// Sending.

bool FabricConnection::advance() {
  if (fault_) return false;
  const std::uint64_t before = messages_sent_;
  receive_payloads();
  while (messages_in_flight_ < kMaxMessagesInFlight && send_next_frame()) {
  }
  Link::Lock lock = link_->lock();
  is_ping_due_ |= Link::take_ping(lock, *this);
  if ((is_ping_due_ || owes_ack_) && messages_in_flight_ <= kMaxMessagesInFlight) {
    const WireHeader header = link_->header_for(lock, *this, nullptr);
    lock.unlock();
    send(header, 0, {});
  }
  return messages_sent_ != before;
}

bool FabricConnection::send_next_frame() {
  Link::Lock lock = link_->lock();
  if (!Link::is_attached(lock, *this)) return false;
  const NumberedFrame* next = link_->frame_at(lock, *this, frames_sent_);
  if (next == nullptr) return false;
  WireHeader header = link_->header_for(lock, *this, next);
  const std::shared_ptr<const OutgoingFrame> frame = next->frame;
  lock.unlock();

  const std::uint64_t index = frames_sent_++;
  const Payload& payload = frame->send.payload;
  link_->count_sent(payload.bytes.size());
  if (payload.bytes.size() > kMaxInlineBytes) {
    send(header, 0, {});
    endpoint_.transfer(*this, {.kind = Kind::kSendPayload,
                               .index = index,
                               .tag = terms_.peer.connection + index,
                               .payload = payload,
                               .frame = frame});
    return true;
  }
  // A link copies a small payload before it gives it out, so a volatile one has been found void.
  send(header, 0, payload.bytes);
  return true;
}

void FabricConnection::send(WireHeader header, std::uint64_t verdict_on,
                            std::span<const std::byte> payload) {
  header.acknowledged = static_cast<std::uint32_t>(frames_received_);
  owes_ack_ = false;
  if (std::exchange(is_ping_due_, false)) header.flags |= WireHeader::kAwaitsAck;
  if (header.has(WireHeader::kAwaitsAck) && awaited_since_ == kNever) {
    awaited_since_ = loop_.running_time();
    stall_check_.set(std::min(stall_check_.when(), Clock::now() + Timeouts::kStalledConnection));
  }
  const Message message{terms_.peer.connection, messages_sent_++, verdict_on, header};
  endpoint_.send_message(*this, std::as_bytes(std::span(&message, 1)), payload);
  ++messages_in_flight_;
  link_->count_sent(sizeof header);
}

void FabricConnection::on_done(const Operation& operation) {
  if (operation.kind == Kind::kSendMessage) {
    if (messages_in_flight_-- < kMaxMessagesInFlight) return;
  } else if (operation.kind == Kind::kSendPayload) {
    if (operation.frame->send.is_volatile) {
      Link::Lock lock = link_->lock();
      WireHeader header = link_->header_for(lock, *this, nullptr);
      if (operation.frame->is_intact()) header.flags |= WireHeader::kCommits;
      lock.unlock();
      send(header, operation.index + 1, {});
    }
  } else {
    awaited_since_ = kNever;
    Arrival& arrival = arrivals_[operation.index - frames_received_];
    link_->count_received(arrival.header.frame.bytes);
    arrival.has_payload = true;
    finish_arrivals();
  }
  wake();
}

// Receiving.

void FabricConnection::on_message(std::span<const std::byte> bytes) {
  Message message;
  if (bytes.size() < sizeof message) throw nonsense();
  std::memcpy(&message, bytes.data(), sizeof message);
  awaited_since_ = kNever;
  if (!std::exchange(is_open_, true)) {
    link_->note_round_trip(slot(), lifeline_->round_trip());
    link_->attach(*this);
    link_->report_connections();
  }
  if (message.sequence != messages_received_) {
    if (early_messages_.size() == kMaxEarlyMessages) throw nonsense();
    early_messages_[message.sequence].assign(bytes.begin(), bytes.end());
    return;
  }
  take_in(bytes);
  while (const auto next = early_messages_.extract(messages_received_)) take_in(next.mapped());
  finish_arrivals();
}

void FabricConnection::take_in(std::span<const std::byte> bytes) {
  Message message;
  std::memcpy(&message, bytes.data(), sizeof message);
  const WireHeader& header = message.header;
  const std::span<const std::byte> payload = bytes.subspan(sizeof message);
  const bool is_inline = header.frame.bytes <= kMaxInlineBytes;
  ++messages_received_;
  link_->count_received(sizeof header + payload.size());
  const bool is_new = link_->on_header(*this, header, frames_sent_);
  if (payload.size() != (is_inline ? header.frame.bytes : 0) || arrivals_.size() == kMaxArrivals) {
    throw nonsense();
  }
  if (message.verdict_on != 0) {
    const std::uint64_t place = message.verdict_on - 1 - frames_received_;
    if (place >= arrivals_.size()) throw nonsense();
    arrivals_[place].is_valid = header.has(WireHeader::kCommits);
  }
  if (header.number == 0) {
    owes_ack_ |= header.has(WireHeader::kAwaitsAck);
    return;
  }
  Arrival& arrival = arrivals_.emplace_back();
  arrival.header = header;
  arrival.is_new = is_new;
  if (is_inline || !header.has(WireHeader::kAwaitsCommit)) {
    arrival.is_valid = !header.has(WireHeader::kAwaitsCommit);
  }
  // A large payload's place is chosen once the engines have had their turn to post its receive.
  if (!is_inline) return wake();
  const auto target = arrival.frame.emplace(*link_, header, is_new).target();
  if (!target.bytes.empty()) kernels::copy(target.bytes.data(), payload.data(), payload.size());
  arrival.has_payload = true;
}

void FabricConnection::receive_payloads() {
  std::uint64_t index = frames_received_;
  for (auto it = arrivals_.begin(); it != arrivals_.end(); ++it, ++index) {
    if (it->frame || it->is_finished) continue;
    const IncomingFrame& frame = it->frame.emplace(*link_, it->header, it->is_new);
    IncomingFrame::Target target = frame.target();
    Payload payload{target.bytes, frame.region_of(target)};
    if (target.bytes.empty()) {
      // The sender's transfer ends only once it has been received, wanted or not.
      const ScratchPool::Lease waste = link_->services().scratch.acquire(it->header.frame.bytes);
      payload = {waste.bytes(), waste.region()};
    }
    endpoint_.transfer(*this, {.kind = Kind::kReceivePayload,
                               .index = index,
                               .tag = terms_.own.connection + index,
                               .payload = std::move(payload),
                               .receive = std::move(target.receive)});
  }
}

void FabricConnection::finish_arrivals() {
  bool is_earlier_one_missing = false;
  for (Arrival& arrival : arrivals_) {
    if (arrival.is_finished) continue;
    const bool keeps_order = !arrival.header.has(WireHeader::kIsBulk);
    if (!arrival.has_payload || !arrival.is_valid || (keeps_order && is_earlier_one_missing)) {
      is_earlier_one_missing |= keeps_order;
      continue;
    }
    arrival.frame->finish(*arrival.is_valid);
    arrival.frame.reset();
    arrival.is_finished = true;
  }
  for (; !arrivals_.empty() && arrivals_.front().is_finished; arrivals_.pop_front()) {
    owes_ack_ |= ++frames_received_ % kAckEveryFrames == 0 ||
                 arrivals_.front().header.has(WireHeader::kAwaitsAck);
  }
  if (owes_ack_) wake();
}

}  // namespace huddle::daemon
