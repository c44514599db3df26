#pragma once

#include "daemon/algorithms/topology.h"
#include "daemon/call/summary.h"
#include "daemon/datapath/frame_matcher.h"

namespace huddle::daemon {

/// An allreduce of one call's SignatureSummary, which tells every node whether all ranks made the
/// same call.
///
/// It cannot be part of the call's plan, because mismatched calls may have plans that exchange
/// nothing. So its pattern depends only on the group's membership. That pattern is recursive
/// doubling, as for a small allreduce, whose data therefore leaves in the same socket write as the
/// summary.
class SignatureCheck {
 public:
  /// `summary` covers this node's ranks at first. The other nodes' summaries are merged into it as
  /// they arrive.
  SignatureCheck(const Butterfly& butterfly, FrameMatcher& matcher, std::uint64_t call,
                 SignatureSummary& summary);

  /// Returns whether it made any progress.
  bool advance();
  bool done() const { return done_; }

 private:
  void send_to(Node node);
  std::optional<SignatureSummary> try_receive_from(Node node);

  const Butterfly& butterfly_;
  FrameMatcher& matcher_;
  /// Two nodes exchange at most one summary in each direction, so the frames need no tag.
  const FrameId id_;
  SignatureSummary& summary_;
  bool awaiting_extra_;
  std::size_t partners_sent_ = 0;
  std::size_t partners_received_ = 0;
  bool done_ = false;
};

}  // namespace huddle::daemon
