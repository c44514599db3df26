#include "daemon/net/tcp/link.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(FrameHeader);
constexpr std::size_t kMaxBatchFrames = 128;
/// A batch takes no more frames once it has this many unwritten bytes, because a more urgent frame
/// cannot overtake those in the batch. See kMaxFrameBytes for what larger writes gain and cost.
constexpr std::size_t kBatchBytes = 64 << 10;
/// Larger reads do not speed up calls of 64 KiB or less.
constexpr std::size_t kOverflowBytes = 8 << 10;
/// Limits the system calls in one turn of the loop, so that a busy link does not hold it up.
/// Allowing up to 4 writes helps calls of 1 to 16 MiB.
constexpr int kMaxCallsPerTurn = 4;

std::size_t wire_bytes(const OutgoingFrame& frame) { return kHeaderBytes + frame.header.bytes; }

}  // namespace

void Link::queue_frame(OutgoingFrame frame) {
  const Share share = frame.share;
  queue_.push(share, std::move(frame));
}

void Link::withdraw(const SendWaiter& waiter) {
  const auto unwanted = [&](const OutgoingFrame& frame) { return frame.waiter == &waiter; };
  if (written_ != 0 && unwanted(batch_.front())) {
    // Part of this frame has been written already, so the rest must follow.
    OutgoingFrame& begun = batch_.front();
    if (const std::byte* payload = std::exchange(begun.borrowed, nullptr)) {
      begun.owned.assign(reinterpret_cast<const char*>(payload), begun.header.bytes);
    }
    begun.waiter = nullptr;
  }
  std::erase_if(batch_, unwanted);
  queue_.erase_if(unwanted);
}

void Link::fill_batch() {
  std::size_t bytes = 0;
  for (const OutgoingFrame& frame : batch_) bytes += wire_bytes(frame);
  while (!queue_.empty() && batch_.size() < kMaxBatchFrames && bytes < written_ + kBatchBytes) {
    queue_.serve_next([&](OutgoingFrame& frame, std::size_t& taken) {
      bytes += taken = wire_bytes(frame);
      batch_.push_back(std::move(frame));
      return true;
    });
  }
}

bool Link::write_frames(Stream& stream) {
  for (int i = 0; i < kMaxCallsPerTurn && has_output(); ++i) {
    if (!write_batch(stream)) return false;
  }
  return true;
}

bool Link::write_batch(Stream& stream) {
  fill_batch();
  std::array<iovec, 2 * kMaxBatchFrames> parts;
  std::size_t count = 0;
  std::size_t total = 0;
  std::size_t skip = written_;
  const auto add = [&](const void* data, std::size_t bytes) {
    const std::size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    if (skipped == bytes) return;
    parts[count++] = {static_cast<char*>(const_cast<void*>(data)) + skipped, bytes - skipped};
    total += bytes - skipped;
  };
  for (const OutgoingFrame& frame : batch_) {
    add(&frame.header, kHeaderBytes);
    add(frame.borrowed != nullptr ? static_cast<const void*>(frame.borrowed) : frame.owned.data(),
        frame.header.bytes);
  }
  const std::size_t written = stream.write({parts.data(), count});
  traffic_.sent += written;
  retire(written);
  return written == total;
}

void Link::retire(std::size_t written) {
  written_ += written;
  while (!batch_.empty() && written_ >= wire_bytes(batch_.front())) {
    written_ -= wire_bytes(batch_.front());
    if (batch_.front().waiter != nullptr) batch_.front().waiter->sent();
    batch_.pop_front();
  }
}

bool Link::read_frames(Stream& stream) {
  overflow_.resize(kOverflowBytes);
  for (int i = 0; i < kMaxCallsPerTurn; ++i) {
    std::array<iovec, 2> parts{iovec{}, iovec{overflow_.data(), overflow_.size()}};
    if (header_read_ == kHeaderBytes) {
      if (std::byte* payload = sink_.recv_buffer(incoming_)) {
        parts[0] = {payload + payload_read_, incoming_.bytes - payload_read_};
      }
    }
    const auto bytes = stream.read(parts);
    if (!bytes && header_read_ == 0) return false;
    if (!bytes) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it closed in the middle of a frame");

    traffic_.received += *bytes;
    const std::size_t direct = std::min(*bytes, parts[0].iov_len);
    if (direct != 0) advance_payload(direct);
    parse({overflow_.data(), *bytes - direct});
    if (*bytes < parts[0].iov_len + parts[1].iov_len) break;
  }
  return true;
}

void Link::parse(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    std::size_t used = 0;
    if (header_read_ < kHeaderBytes) {
      used = std::min(bytes.size(), kHeaderBytes - header_read_);
      std::memcpy(reinterpret_cast<std::byte*>(&incoming_) + header_read_, bytes.data(), used);
      header_read_ += used;
      if (header_read_ < kHeaderBytes) return;
      if (incoming_.bytes > kMaxFrameBytes) {
        throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                          concat("it sent a frame of ", incoming_.bytes, " bytes"));
      }
      if (incoming_.bytes == 0) advance_payload(0);
    } else {
      used = std::min<std::size_t>(bytes.size(), incoming_.bytes - payload_read_);
      if (std::byte* payload = sink_.recv_buffer(incoming_)) {
        std::memcpy(payload + payload_read_, bytes.data(), used);
      }
      advance_payload(used);
    }
    bytes = bytes.subspan(used);
  }
}

void Link::advance_payload(std::size_t bytes) {
  payload_read_ += bytes;
  if (payload_read_ < incoming_.bytes) return;
  header_read_ = payload_read_ = 0;
  sink_.on_recv(incoming_);
}

}  // namespace huddle::daemon
