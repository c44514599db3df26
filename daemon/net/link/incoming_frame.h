#pragma once

#include "daemon/net/link/link.h"

namespace huddle::daemon {

/// A frame that is arriving on some connection. Its payload goes straight into the buffer of its
/// receive if that has been posted, and otherwise into scratch memory. Destroying it before
/// `finish` leaves the frame to come again.
class IncomingFrame {
 public:
  /// Where the payload goes. The receive cannot complete while this exists, so a connection that
  /// may stall must not keep it for longer than it has to.
  struct Target {
    /// Empty if the payload is to be dropped.
    std::span<std::byte> bytes;
    std::shared_ptr<PostedReceive> receive;
  };

  /// `is_new` is what Link::on_header has returned.
  IncomingFrame(Link& link, const WireHeader& header, bool is_new);
  IncomingFrame(const IncomingFrame&) = delete;
  ~IncomingFrame();

  const WireHeader& header() const { return header_; }
  Target target() const;
  Region region_of(const Target& target) const;
  /// The payload has arrived whole. Unless it `is_valid`, the frame counts as received but is not
  /// delivered.
  void finish(bool is_valid);

 private:
  Link& link_;
  const WireHeader header_;
  const bool is_new_;
  std::weak_ptr<PostedReceive> receive_;
  bool has_receive_ = false;
  ScratchPool::Lease scratch_;
};

}  // namespace huddle::daemon
