#include "daemon/net/link/frame_writer.h"

#include <algorithm>
#include <array>

namespace huddle::daemon {
namespace {

constexpr std::size_t kMaxBatchFrames = 128;
/// A batch takes no more frames once it has this many unwritten bytes, because a more urgent frame
/// cannot overtake those in the batch. See kMaxFrameBytes for what larger writes gain and cost.
constexpr std::size_t kBatchBytes = 64 << 10;

}  // namespace

FrameWriter::Outcome FrameWriter::write(Stream& stream, FrameReader& reader) {
  for (int i = 0; i < kMaxCallsPerTurn; ++i) {
    const bool has_more = fill_batch(reader);
    if (batch_.empty()) return Outcome::kIdle;
    if (!write_batch(stream, reader)) return Outcome::kBlocked;
    if (!has_more && !is_commit_due_ && !is_ping_due_ && !reader.owes_ack()) return Outcome::kIdle;
  }
  return Outcome::kHasMore;
}

bool FrameWriter::fill_batch(const FrameReader& reader) {
  const Link::Lock lock = link_.lock();
  if (!Link::is_attached(lock, connection_)) return false;
  is_ping_due_ |= Link::take_ping(lock, connection_);
  if (begun_ != 0 && begun_header_.number == 0) batch_.emplace_back();
  bool has_more = true;
  std::uint64_t index = sent_;
  for (std::size_t bytes = 0; batch_.size() < kMaxBatchFrames && bytes < begun_ + kBatchBytes;) {
    const NumberedFrame* next = link_.frame_at(lock, connection_, index++);
    has_more = next != nullptr;
    if (!has_more) break;
    batch_.push_back({link_.header_for(lock, connection_, next), next->frame});
    bytes += next->frame->wire_bytes();
    // The header that follows a volatile payload depends on a check that comes after the write.
    if (next->frame->send.is_volatile) break;
  }
  if (batch_.empty() && (is_commit_due_ || is_ping_due_ || reader.owes_ack())) {
    batch_.push_back({link_.header_for(lock, connection_, nullptr)});
  }
  if (batch_.empty()) return false;

  for (Part& part : batch_) part.header.acknowledged = reader.received();
  if (is_commit_due_) batch_.front().header.flags |= WireHeader::kCommits;
  if (is_ping_due_) batch_.back().header.flags |= WireHeader::kAwaitsAck;
  if (begun_ != 0) batch_.front().header = begun_header_;
  return has_more;
}

bool FrameWriter::write_batch(Stream& stream, FrameReader& reader) {
  std::array<iovec, 2 * kMaxBatchFrames> pieces;
  std::size_t count = 0;
  std::size_t skip = begun_;
  const auto add = [&](void* data, std::size_t bytes) {
    const std::size_t skipped = std::min(skip, bytes);
    skip -= skipped;
    if (skipped != bytes) pieces[count++] = {static_cast<char*>(data) + skipped, bytes - skipped};
  };
  for (Part& part : batch_) {
    add(&part.header, sizeof part.header);
    if (part.frame) add(part.frame->send.payload.bytes.data(), part.header.frame.bytes);
  }
  std::size_t bytes = stream.write({pieces.data(), count});
  link_.count_sent(bytes);

  std::size_t finished = 0;
  for (; bytes != 0; ++finished) {
    const Part& part = batch_[finished];
    if (begun_ == 0) {
      begun_header_ = part.header;
      reader.note_ack_sent();
      is_commit_due_ = false;
      is_ping_due_ &= finished + 1 != batch_.size();
    }
    const std::size_t taken = std::min(bytes, part.header.bytes_with_payload() - begun_);
    bytes -= taken;
    begun_ += taken;
    if (begun_ < part.header.bytes_with_payload()) break;
    begun_ = 0;
    if (part.frame) ++sent_;
    if (part.header.has(WireHeader::kAwaitsCommit)) {
      const Link::Lock lock = link_.lock();
      is_commit_due_ = part.frame->is_intact();
      // A frame that is not committed needs a next header too, or it would never be acknowledged.
      is_ping_due_ |= !is_commit_due_;
    }
  }
  const bool has_room = finished == batch_.size();
  batch_.clear();
  return has_room;
}

}  // namespace huddle::daemon
