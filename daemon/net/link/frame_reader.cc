#include "daemon/net/link/frame_reader.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace huddle::daemon {
namespace {

constexpr std::size_t kHeaderBytes = sizeof(WireHeader);
/// Larger reads do not speed up calls of 64 KiB or less.
constexpr std::size_t kOverflowBytes = 8 << 10;
/// In a one-way stream, the sender may drop its copies after this many bytes.
constexpr std::size_t kAckEveryBytes = 1 << 20;
/// Copying a smaller payload once more costs less than waiting for its receive.
constexpr std::size_t kWorthWaitingFor = 32 << 10;

}  // namespace

bool FrameReader::owes_ack() const {
  return is_ack_awaited_ || unacknowledged_bytes_ >= kAckEveryBytes;
}

FrameReader::Outcome FrameReader::read(Stream& stream, std::uint64_t sent) {
  overflow_.resize(kOverflowBytes);
  if (header_read_ == kHeaderBytes && !frame_) begin_payload();
  if (!parse(sent)) return Outcome::kAwaitsEngines;
  for (int i = 0; i < kMaxCallsPerTurn; ++i) {
    std::array<iovec, 2> parts{iovec{}, iovec{overflow_.data(), overflow_.size()}};
    std::optional<std::size_t> bytes;
    {
      const auto target = header_read_ == kHeaderBytes ? frame_->target() : IncomingFrame::Target();
      if (!target.bytes.empty()) {
        parts[0] = {target.bytes.data() + payload_read_, target.bytes.size() - payload_read_};
      }
      bytes = stream.read(parts);
    }
    if (!bytes && header_read_ == 0) return Outcome::kEnded;
    if (!bytes)
      throw StatusError(HUDDLE_ERROR_DAEMON_LOST,
                        concat(kClosedByPeer, " in the middle of a frame"));
    if (*bytes == 0) return Outcome::kDrained;

    link_.count_received(*bytes);
    const std::size_t direct = std::min(*bytes, parts[0].iov_len);
    if (direct != 0) advance_payload(direct);
    unparsed_ = {overflow_.data(), *bytes - direct};
    if (!parse(sent)) return Outcome::kAwaitsEngines;
    if (*bytes < parts[0].iov_len + parts[1].iov_len) return Outcome::kDrained;
  }
  return Outcome::kHasMore;
}

bool FrameReader::parse(std::uint64_t sent) {
  while (!unparsed_.empty()) {
    const bool is_header = header_read_ < kHeaderBytes;
    const auto part = unparsed_.first(
        std::min(unparsed_.size(),
                 is_header ? kHeaderBytes - header_read_ : header_.frame.bytes - payload_read_));
    unparsed_ = unparsed_.subspan(part.size());
    if (is_header) {
      std::memcpy(reinterpret_cast<std::byte*>(&header_) + header_read_, part.data(), part.size());
      header_read_ += part.size();
      if (header_read_ == kHeaderBytes && !on_header(sent)) return false;
      continue;
    }
    if (const auto target = frame_->target(); !target.bytes.empty()) {
      std::memcpy(target.bytes.data() + payload_read_, part.data(), part.size());
    }
    advance_payload(part.size());
  }
  return true;
}

bool FrameReader::on_header(std::uint64_t sent) {
  if (frame_) finish(/*is_valid=*/header_.has(WireHeader::kCommits));
  is_new_ = link_.on_header(connection_, header_, sent);
  if (header_.number == 0) {
    is_ack_awaited_ |= header_.has(WireHeader::kAwaitsAck);
    header_read_ = 0;
    return true;
  }
  const LinkServices& services = link_.services();
  if (header_.frame.bytes >= kWorthWaitingFor && services.completions.is_engine_behind() &&
      !services.receives.has(header_.frame)) {
    return false;
  }
  begin_payload();
  return true;
}

void FrameReader::begin_payload() {
  frame_.emplace(link_, header_, is_new_);
  advance_payload(0);
}

void FrameReader::advance_payload(std::size_t bytes) {
  payload_read_ += bytes;
  if (payload_read_ < header_.frame.bytes) return;
  header_read_ = payload_read_ = 0;
  if (!header_.has(WireHeader::kAwaitsCommit)) finish(/*is_valid=*/true);
}

void FrameReader::finish(bool is_valid) {
  ++received_;
  is_ack_awaited_ |= frame_->header().has(WireHeader::kAwaitsAck);
  unacknowledged_bytes_ += frame_->header().bytes_with_payload();
  frame_->finish(is_valid);
  frame_.reset();
}

}  // namespace huddle::daemon
