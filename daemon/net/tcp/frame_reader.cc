#include "daemon/net/tcp/frame_reader.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(WireHeader);
/// Larger reads do not speed up calls of 64 KiB or less.
constexpr std::size_t kOverflowBytes = 8 << 10;
/// In a one-way stream, the sender may drop its copies after this many bytes.
constexpr std::size_t kAckEveryBytes = 1 << 20;

}  // namespace

bool FrameReader::owes_ack() const {
  return is_ack_awaited_ || unacknowledged_bytes_ >= kAckEveryBytes;
}

void FrameReader::rewind() {
  header_read_ = payload_read_ = 0;
  uncommitted_.reset();
}

std::byte* FrameReader::payload_buffer() {
  return incoming_.number > received_ ? sink_.recv_buffer(incoming_.frame) : nullptr;
}

bool FrameReader::read(Stream& stream) {
  overflow_.resize(kOverflowBytes);
  for (int i = 0; i < kMaxCallsPerTurn; ++i) {
    std::array<iovec, 2> parts{iovec{}, iovec{overflow_.data(), overflow_.size()}};
    if (std::byte* payload = header_read_ == kHeaderBytes ? payload_buffer() : nullptr) {
      parts[0] = {payload + payload_read_, incoming_.frame.bytes - payload_read_};
    }
    const auto bytes = stream.read(parts);
    if (!bytes && header_read_ == 0) return false;
    if (!bytes) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it closed in the middle of a frame");

    bytes_read_ += *bytes;
    const std::size_t direct = std::min(*bytes, parts[0].iov_len);
    if (direct != 0) advance_payload(direct);
    parse({overflow_.data(), *bytes - direct});
    if (*bytes < parts[0].iov_len + parts[1].iov_len) break;
  }
  return true;
}

void FrameReader::parse(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    std::size_t used = 0;
    if (header_read_ < kHeaderBytes) {
      used = std::min(bytes.size(), kHeaderBytes - header_read_);
      std::memcpy(reinterpret_cast<std::byte*>(&incoming_) + header_read_, bytes.data(), used);
      header_read_ += used;
      if (header_read_ == kHeaderBytes) on_header();
    } else {
      used = std::min<std::size_t>(bytes.size(), incoming_.frame.bytes - payload_read_);
      if (std::byte* payload = payload_buffer()) {
        std::memcpy(payload + payload_read_, bytes.data(), used);
      }
      advance_payload(used);
    }
    bytes = bytes.subspan(used);
  }
}

void FrameReader::on_header() {
  if (incoming_.frame.bytes > kMaxFrameBytes) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                      concat("it sent a frame of ", incoming_.frame.bytes, " bytes"));
  }
  acknowledged_ = incoming_.acknowledged;
  if (const auto previous = std::exchange(uncommitted_, std::nullopt)) {
    finish(*previous, /*is_valid=*/incoming_.has(WireHeader::kCommits));
  }
  if (incoming_.frame.bytes == 0) advance_payload(0);
}

void FrameReader::advance_payload(std::size_t bytes) {
  payload_read_ += bytes;
  if (payload_read_ < incoming_.frame.bytes) return;
  header_read_ = payload_read_ = 0;
  if (incoming_.has(WireHeader::kAwaitsCommit)) {
    uncommitted_ = incoming_;
  } else {
    finish(incoming_, /*is_valid=*/true);
  }
}

void FrameReader::finish(const WireHeader& header, bool is_valid) {
  is_ack_awaited_ |= header.has(WireHeader::kAwaitsAck);
  if (header.number <= received_) return;
  received_ = header.number;
  unacknowledged_bytes_ += header.bytes_with_payload();
  if (is_valid) sink_.on_recv(header.frame);
}

}  // namespace huddle::daemon
