#pragma once

#include "daemon/algorithms/topology.h"
#include "daemon/call/summary.h"
#include "daemon/datapath/frame_matcher.h"

namespace huddle::daemon {

/// Gives every node the tally of all ranks for one call. It cannot ride on the plan, because calls
/// that do not match may have plans that exchange nothing, so its pattern depends only on
/// membership. The pattern is recursive doubling's, so for small calls each tally shares a write
/// with the data.
class SignatureCheck {
 public:
  /// `tally` starts as this node's, and grows as others' arrive.
  SignatureCheck(const Butterfly& butterfly, FrameMatcher& matcher, std::uint64_t call,
                 SignatureSummary& summary);

  /// Reports whether anything happened.
  bool advance();
  bool done() const { return done_; }

 private:
  void send_to(Node node);
  std::optional<SignatureSummary> try_receive_from(Node node);

  const Butterfly& butterfly_;
  FrameMatcher& matcher_;
  /// Two nodes exchange at most one tally each way, so no tag is needed.
  const FrameId id_;
  SignatureSummary& summary_;
  bool awaiting_extra_;
  std::size_t partners_sent_ = 0;
  std::size_t partners_received_ = 0;
  bool done_ = false;
};

}  // namespace huddle::daemon
