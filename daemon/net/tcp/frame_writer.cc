#include "daemon/net/tcp/frame_writer.h"

#include <algorithm>
#include <array>
#include <iterator>

namespace huddle::daemon {
namespace {

constexpr std::size_t kMaxBatchFrames = 128;
/// A batch takes no more frames once it has this many unwritten bytes, because a more urgent frame
/// cannot overtake those in the batch. See kMaxFrameBytes for what larger writes gain and cost.
constexpr std::size_t kBatchBytes = 64 << 10;
/// Up to this size, a copy costs less than the system calls of an acknowledgement.
constexpr std::size_t kAlwaysCopied = 64 << 10;
/// A little more is copied for each microsecond of the round trip that waiting would add.
constexpr std::size_t kCopiedPerMicrosecond = 1 << 10;
/// This is more than the kernels hold of a connection, so it stops only a peer that reads frames
/// and does not acknowledge them.
constexpr std::size_t kMaxKeptBytes = 64 << 20;

/// All links draw their numbers from here. So a link that has been closed and is opened anew starts
/// above the last number that the other end has seen.
std::uint64_t last_number = 0;

}  // namespace

void FrameWriter::queue_frame(OutgoingFrame frame) {
  const Share share = frame.share;
  queue_.push(share, std::move(frame));
}

void FrameWriter::note_round_trip(std::chrono::microseconds round_trip) {
  // The limit only falls, so that a later payload is never released before an earlier one.
  const auto worth_copying = static_cast<std::size_t>(round_trip.count()) * kCopiedPerMicrosecond;
  largest_copied_ = std::min(largest_copied_, std::max(worth_copying, kAlwaysCopied));
}

void FrameWriter::withdraw(const SendWaiter& waiter) {
  if (batch_written_ != 0 && batch_.front().waiter == &waiter) {
    // Part of this frame has been written already, so the rest must follow.
    Numbered& begun = batch_.front();
    begun.owned.assign(reinterpret_cast<const char*>(begun.borrowed), begun.header.frame.bytes);
    begun.waiter = nullptr;
  }
  queue_.erase_if([&](const OutgoingFrame& frame) { return frame.waiter == &waiter; });
  for (std::deque<Numbered>* frames : {&batch_, &written_, &resend_}) {
    std::erase_if(*frames, [&](const Numbered& frame) {
      if (frame.waiter != &waiter) return false;
      kept_bytes_ -= frame.header.bytes_with_payload();
      return true;
    });
  }
}

bool FrameWriter::has_unacknowledged(const RouteToken& route_token) const {
  const auto holds_one = [&](const std::deque<Numbered>& frames) {
    return std::ranges::any_of(
        frames, [&](const Numbered& it) { return it.header.frame.route_token == route_token; });
  };
  return holds_one(written_) || holds_one(batch_) || holds_one(resend_) ||
         queue_.any_of(
             [&](const OutgoingFrame& it) { return it.header.route_token == route_token; });
}

bool FrameWriter::may_number_more() const { return !queue_.empty() && kept_bytes_ < kMaxKeptBytes; }

bool FrameWriter::has_output() const {
  return !batch_.empty() || !resend_.empty() || may_number_more() || is_commit_due_ || is_ping_due_;
}

void FrameWriter::fill_batch() {
  std::size_t bytes = 0;
  for (const Numbered& frame : batch_) bytes += frame.header.bytes_with_payload();
  const auto has_room = [&] {
    // The header that follows a volatile payload depends on a check that comes after the write.
    return batch_.empty() ||
           (batch_.size() < kMaxBatchFrames && bytes < batch_written_ + kBatchBytes &&
            !batch_.back().header.has(WireHeader::kAwaitsCommit));
  };
  for (; has_room() && !resend_.empty(); resend_.pop_front()) {
    bytes += batch_.emplace_back(std::move(resend_.front())).header.bytes_with_payload();
  }
  while (has_room() && may_number_more()) {
    queue_.serve_next([&](OutgoingFrame& frame, std::size_t& taken) {
      bytes += taken = sizeof(WireHeader) + frame.header.bytes;
      number_next(frame);
      return true;
    });
  }
  if (batch_.empty()) batch_.emplace_back();
}

void FrameWriter::number_next(OutgoingFrame& frame) {
  WireHeader header{.frame = frame.header, .number = ++last_number};
  if (frame.waiter != nullptr && frame.header.bytes <= largest_copied_) {
    frame.owned.assign(reinterpret_cast<const char*>(frame.borrowed), frame.header.bytes);
    // The group is about to fail, so the waiter need not hear of this frame.
    if (frame.is_volatile && !frame.waiter->are_payloads_intact()) return;
    std::exchange(frame.waiter, nullptr)->sent();
  }
  if (frame.waiter != nullptr) {
    header.flags = WireHeader::kAwaitsAck | (frame.is_volatile ? WireHeader::kAwaitsCommit : 0);
  }
  kept_bytes_ += header.bytes_with_payload();
  batch_.push_back({header, frame.waiter, frame.borrowed, std::move(frame.owned)});
}

void FrameWriter::stamp_headers(std::uint64_t received) {
  for (std::size_t i = batch_written_ != 0 ? 1 : 0; i < batch_.size(); ++i) {
    WireHeader& header = batch_[i].header;
    header.acknowledged = received;
    header.flags &= ~WireHeader::kCommits;
    if (i == 0 && is_commit_due_) header.flags |= WireHeader::kCommits;
    if (i + 1 == batch_.size() && std::exchange(is_ping_due_, false)) {
      header.flags |= WireHeader::kAwaitsAck;
    }
    has_acknowledged_ = true;
  }
}

bool FrameWriter::write(Stream& stream, std::uint64_t received) {
  fill_batch();
  stamp_headers(received);
  std::array<iovec, 2 * kMaxBatchFrames> parts;
  std::size_t count = 0;
  std::size_t total = 0;
  std::size_t skip = batch_written_;
  const auto add = [&](const void* data, std::size_t bytes) {
    const std::size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    if (skipped == bytes) return;
    parts[count++] = {static_cast<char*>(const_cast<void*>(data)) + skipped, bytes - skipped};
    total += bytes - skipped;
  };
  for (const Numbered& frame : batch_) {
    add(&frame.header, sizeof frame.header);
    add(frame.waiter != nullptr ? static_cast<const void*>(frame.borrowed) : frame.owned.data(),
        frame.header.frame.bytes);
  }
  const std::size_t written = stream.write({parts.data(), count});
  bytes_written_ += written;
  retire(written);
  return written == total;
}

void FrameWriter::retire(std::size_t written) {
  if (written != 0) is_commit_due_ = false;
  batch_written_ += written;
  for (; !batch_.empty() && batch_written_ >= batch_.front().header.bytes_with_payload();
       batch_.pop_front()) {
    Numbered& frame = batch_.front();
    batch_written_ -= frame.header.bytes_with_payload();
    if (frame.header.has(WireHeader::kAwaitsCommit)) {
      is_commit_due_ = frame.waiter != nullptr && frame.waiter->are_payloads_intact();
    }
    if (frame.header.number != 0) written_.push_back(std::move(frame));
  }
}

// A frame in the batch stays, because part of it may have been written. It is acknowledged again.
void FrameWriter::acknowledge(std::uint64_t number) {
  for (std::deque<Numbered>* frames : {&written_, &resend_}) {
    for (; !frames->empty() && frames->front().header.number <= number; frames->pop_front()) {
      release(frames->front());
    }
    if (!batch_.empty()) return;
  }
}

void FrameWriter::release(const Numbered& frame) {
  kept_bytes_ -= frame.header.bytes_with_payload();
  if (frame.waiter != nullptr) frame.waiter->sent();
}

void FrameWriter::rewind() {
  std::erase_if(batch_, [](const Numbered& frame) { return frame.header.number == 0; });
  for (std::deque<Numbered>* frames : {&batch_, &written_}) {
    std::move(frames->rbegin(), frames->rend(), std::front_inserter(resend_));
    frames->clear();
  }
  batch_written_ = 0;
  is_commit_due_ = false;
  is_ping_due_ = true;
}

}  // namespace huddle::daemon
