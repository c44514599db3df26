#pragma once

#include "daemon/net/link/frame_writer.h"

namespace huddle::daemon {

/// A connection over an ordered stream of bytes. One thread at a time may read or write it. Both
/// throw StatusError if the connection breaks, and it must then be destroyed.
class StreamConnection : public Connection {
 public:
  StreamConnection(std::shared_ptr<Link> link, const Slot& slot)
      : Connection(slot), link_(std::move(link)), reader_(*link_, *this), writer_(*link_, *this) {}

  Link& link() const { return *link_; }
  FrameReader::Outcome read(Stream& stream) { return reader_.read(stream, writer_.sent()); }
  FrameWriter::Outcome write(Stream& stream) { return writer_.write(stream, reader_); }
  bool owes_ack() const { return reader_.owes_ack(); }

 private:
  const std::shared_ptr<Link> link_;
  FrameReader reader_;
  FrameWriter writer_;
};

}  // namespace huddle::daemon
