#include "daemon/net/link/incoming_frame.h"

namespace huddle::daemon {

IncomingFrame::IncomingFrame(Link& link, const WireHeader& header, bool is_new)
    : link_(link), header_(header), is_new_(is_new) {
  if (!is_new) return;
  if (const auto receive = link.services().receives.claim(header.frame)) {
    receive_ = receive;
    has_receive_ = true;
  } else {
    scratch_ = link.services().scratch.acquire(header.frame.bytes);
  }
}

IncomingFrame::~IncomingFrame() {
  if (const auto receive = receive_.lock()) link_.services().receives.release(*receive);
}

IncomingFrame::Target IncomingFrame::target() const {
  auto receive = receive_.lock();
  if (!receive || receive->is_revoked()) return {scratch_.bytes()};
  return {receive->payload().bytes, std::move(receive)};
}

Region IncomingFrame::region_of(const Target& target) const {
  return target.receive ? target.receive->payload().region : scratch_.region();
}

void IncomingFrame::finish(bool is_valid) {
  if (!is_new_) return;
  {
    const Link::Lock lock = link_.lock();
    if (!link_.accept(lock, header_.number) || !is_valid) return;
    // The lock keeps frames in order when the other end has just changed its lead.
    if (!has_receive_) {
      return link_.services().completions.push(
          Completions::Unmatched{header_.frame, std::move(scratch_)});
    }
  }
  if (const auto receive = std::exchange(receive_, {}).lock()) {
    link_.services().receives.finish(*receive);
  }
}

}  // namespace huddle::daemon
