#include "daemon/net/tcp/link.h"

namespace huddle::daemon {

LinkState Link::state() const {
  return {stage_, writer_.has_unacknowledged(), {writer_.bytes_written(), reader_.bytes_read()}};
}

void Link::on_open() {
  on_end();
  stage_ = LinkState::Stage::kOpen;
}

void Link::on_end() {
  if (stage_ != LinkState::Stage::kOpen) return;
  stage_ = LinkState::Stage::kBroken;
  reader_.rewind();
  writer_.rewind();
  writer_.acknowledge(reader_.acknowledged());
}

bool Link::write_frames(Stream& stream) {
  for (int i = 0; i < kMaxCallsPerTurn && has_output(); ++i) {
    const bool has_room = writer_.write(stream, reader_.received());
    if (writer_.take_has_acknowledged()) reader_.note_ack_sent();
    if (!has_room) return false;
  }
  return true;
}

bool Link::read_frames(Stream& stream) {
  const bool is_open = reader_.read(stream);
  writer_.acknowledge(reader_.acknowledged());
  return is_open;
}

std::byte* Link::recv_buffer(const FrameHeader& header) {
  writer_.acknowledge(reader_.acknowledged());
  return sink_.recv_buffer(header);
}

void Link::on_recv(const FrameHeader& header) {
  writer_.acknowledge(reader_.acknowledged());
  sink_.on_recv(header);
}

}  // namespace huddle::daemon
