#include "daemon/net/tcp/frame_writer.h"

#include <algorithm>
#include <array>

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

/// Copies a borrowed payload, and releases it. Returns false if the frame must be dropped, because
/// the payload had changed. Its group is then about to fail, so the waiter need not hear of it.
bool take_copy(OutgoingFrame& frame) {
  frame.owned = std::string(reinterpret_cast<const char*>(frame.borrowed), frame.header.bytes);
  if (frame.is_volatile && !frame.waiter->are_payloads_intact()) return false;
  std::exchange(frame.waiter, nullptr)->sent();
  return true;
}

}  // namespace

// A small payload is released at once, so that its call need not wait for another turn of the loop.
// On a link that is backed up, that would only let the call run ahead, and its successor wait
// twice.
void FrameWriter::queue_frame(OutgoingFrame&& frame) {
  const bool is_copied_now =
      frame.waiter != nullptr && frame.header.bytes <= kAlwaysCopied && written_ == kept_.size();
  if (is_copied_now && !take_copy(frame)) return;
  const Share share = frame.share;
  queue_.push(share, std::move(frame));
}

void FrameWriter::note_round_trip(std::chrono::microseconds round_trip) {
  // The limit only falls, so that a later payload is never released before an earlier one.
  const auto worth_copying = static_cast<std::size_t>(round_trip.count()) * kCopiedPerMicrosecond;
  largest_copied_ = std::min(largest_copied_, std::max(worth_copying, kAlwaysCopied));
}

void FrameWriter::withdraw(const SendWaiter& waiter) {
  const auto is_unwanted = [&](const auto& frame) { return frame.waiter == &waiter; };
  if (begun_ != 0 && is_unwanted(kept_[written_])) {
    // Part of this frame has been written already, so the rest must follow.
    Numbered& frame = kept_[written_];
    frame.owned.assign(reinterpret_cast<const char*>(frame.borrowed), frame.header.frame.bytes);
    frame.waiter = nullptr;
  }
  queue_.erase_if(is_unwanted);
  for (std::size_t i = kept_.size(); i-- != 0;) {
    if (!is_unwanted(kept_[i])) continue;
    kept_bytes_ -= kept_[i].header.bytes_with_payload();
    if (i < written_) --written_;
  }
  std::erase_if(kept_, is_unwanted);
}

bool FrameWriter::has_unacknowledged(const RouteToken& route_token) const {
  return std::ranges::any_of(
             kept_,
             [&](const Numbered& it) { return it.header.frame.route_token == route_token; }) ||
         queue_.any_of(
             [&](const OutgoingFrame& it) { return it.header.route_token == route_token; });
}

bool FrameWriter::may_number_more() const { return !queue_.empty() && kept_bytes_ < kMaxKeptBytes; }

bool FrameWriter::has_output() const {
  return written_ != kept_.size() || may_number_more() || is_commit_due_ || is_ping_due_;
}

std::size_t FrameWriter::fill_batch() {
  std::size_t end = written_;
  for (std::size_t bytes = 0; end - written_ < kMaxBatchFrames && bytes < begun_ + kBatchBytes;) {
    while (end == kept_.size() && may_number_more()) {
      queue_.serve_next([this](OutgoingFrame& frame, std::size_t& taken) {
        taken = sizeof(WireHeader) + frame.header.bytes;
        number_next(frame);
        return true;
      });
    }
    if (end == kept_.size()) break;
    const WireHeader& header = kept_[end++].header;
    bytes += header.bytes_with_payload();
    // The header that follows a volatile payload depends on a check that comes after the write.
    if (header.has(WireHeader::kAwaitsCommit)) break;
  }
  if (end != written_) return end;
  kept_.emplace_back();
  return end + 1;
}

void FrameWriter::number_next(OutgoingFrame& frame) {
  if (frame.waiter != nullptr && frame.header.bytes <= largest_copied_ && !take_copy(frame)) return;
  WireHeader header{.frame = frame.header, .number = ++last_number};
  if (frame.waiter != nullptr) {
    header.flags = WireHeader::kAwaitsAck | (frame.is_volatile ? WireHeader::kAwaitsCommit : 0);
  }
  kept_bytes_ += header.bytes_with_payload();
  kept_.push_back({header, frame.waiter, frame.borrowed, std::move(frame.owned)});
}

void FrameWriter::stamp_headers(std::size_t batch_end, std::uint64_t received) {
  for (std::size_t i = begun_ != 0 ? written_ + 1 : written_; i < batch_end; ++i) {
    WireHeader& header = kept_[i].header;
    header.acknowledged = received;
    header.flags &= ~WireHeader::kCommits;
    if (i == written_ && is_commit_due_) header.flags |= WireHeader::kCommits;
    if (i + 1 == batch_end && std::exchange(is_ping_due_, false)) {
      header.flags |= WireHeader::kAwaitsAck;
    }
  }
}

bool FrameWriter::write(Stream& stream, std::uint64_t received) {
  const std::size_t batch_end = fill_batch();
  stamp_headers(batch_end, received);
  std::array<iovec, 2 * kMaxBatchFrames> parts;
  std::size_t count = 0;
  std::size_t total = 0;
  std::size_t skip = begun_;
  const auto add = [&](const void* data, std::size_t bytes) {
    const std::size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    if (skipped == bytes) return;
    parts[count++] = {static_cast<char*>(const_cast<void*>(data)) + skipped, bytes - skipped};
    total += bytes - skipped;
  };
  for (std::size_t i = written_; i < batch_end; ++i) {
    const Numbered& frame = kept_[i];
    add(&frame.header, sizeof frame.header);
    add(frame.waiter != nullptr ? static_cast<const void*>(frame.borrowed) : frame.owned.data(),
        frame.header.frame.bytes);
  }
  const std::size_t bytes = stream.write({parts.data(), count});
  retire(bytes);
  return bytes == total;
}

void FrameWriter::retire(std::size_t bytes) {
  bytes_written_ += bytes;
  while (bytes != 0) {
    const Numbered& frame = kept_[written_];
    has_acknowledged_ |= begun_ == 0;
    is_commit_due_ = false;
    const std::size_t taken = std::min(bytes, frame.header.bytes_with_payload() - begun_);
    bytes -= taken;
    begun_ += taken;
    if (begun_ < frame.header.bytes_with_payload()) return;
    begun_ = 0;
    if (frame.header.has(WireHeader::kAwaitsCommit)) {
      is_commit_due_ = frame.waiter != nullptr && frame.waiter->are_payloads_intact();
    }
    if (frame.header.number != 0) {
      ++written_;
    } else {
      kept_.erase(kept_.begin() + static_cast<std::ptrdiff_t>(written_));
    }
  }
}

void FrameWriter::acknowledge(std::uint64_t number) {
  for (; !kept_.empty() && kept_.front().header.number <= number; kept_.pop_front()) {
    const Numbered& frame = kept_.front();
    if (written_ != 0) {
      --written_;
    } else if (begun_ != 0 || frame.header.number == 0) {
      // The rest of it must be written first. Every later header acknowledges it again.
      return;
    }
    kept_bytes_ -= frame.header.bytes_with_payload();
    if (frame.waiter != nullptr) frame.waiter->sent();
  }
}

void FrameWriter::rewind() {
  std::erase_if(kept_, [](const Numbered& frame) { return frame.header.number == 0; });
  written_ = begun_ = 0;
  is_commit_due_ = false;
  is_ping_due_ = true;
}

}  // namespace huddle::daemon
