#pragma once

#include "daemon/algorithms/topology.h"
#include "daemon/call/summary.h"
#include "daemon/datapath/frame_matcher.h"

namespace huddle::daemon {

/// Gives every node the tally of all ranks for one call. It cannot ride on the plan, because calls
/// that do not match may have plans that exchange nothing, so its pattern depends only on
/// membership. The pattern is recursive doubling's, so for small calls each tally shares a write
/// with the data.
class Agreement {
 public:
  /// `tally` starts as this node's, and grows as others' arrive.
  Agreement(const Butterfly& butterfly, Exchange& exchange, std::uint64_t call, Tally& tally);

  /// Reports whether anything happened.
  bool advance();
  bool done() const { return done_; }

 private:
  void tell(Node node);
  std::optional<Tally> hear(Node node);

  const Butterfly& butterfly_;
  Exchange& exchange_;
  /// Two nodes exchange at most one tally each way, so no tag is needed.
  const FrameId id_;
  Tally& tally_;
  bool awaiting_guest_;
  std::size_t partners_told_ = 0;
  std::size_t partners_heard_ = 0;
  bool done_ = false;
};

}  // namespace huddle::daemon
