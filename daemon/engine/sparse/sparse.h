#pragma once

#include <future>
#include <vector>

#include "daemon/algorithms/topology.h"
#include "daemon/call/node_call.h"
#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/group_layout.h"
#include "daemon/datapath/workers.h"
#include "daemon/engine/sparse/entries.h"

namespace huddle::daemon {

/// Runs one sparse allreduce. It merges the entries of this node's ranks, and then merges with the
/// other nodes by recursive doubling. The sizes of its messages depend on the data, so it cannot be
/// a plan, and it is not sliced.
class SparseAllreduce {
 public:
  SparseAllreduce(NodeCall& call, const kernels::Reduction& reduction, const GroupLayout& group,
                  const Butterfly& butterfly, FrameMatcher& matcher, Workers& workers);

  /// Returns whether it made any progress. Nothing is sent until `checked` says that the signature
  /// check has passed.
  bool advance(bool checked);
  /// Whether the result has been stored in the call.
  bool done() const { return done_; }
  bool is_merging() const { return merging_.valid(); }

 private:
  /// One step of the exchange, with one other node.
  struct Swap {
    Node peer{};
    bool sends = false;
    bool receives = false;
    /// Whether the received entries are the final result, as they are for an extra node.
    bool replaces = false;
  };

  bool step(bool checked);
  void start_merge(std::vector<EntriesView> parts, kernels::Contents from);
  void charge_for(std::uint64_t entries);
  bool start_receiving(const Swap& swap);
  FrameId id(std::uint32_t tag) const { return {call_.number, FrameKind::kData, 0, tag}; }

  NodeCall& call_;
  const GroupLayout& group_;
  FrameMatcher& matcher_;
  Workers& workers_;
  /// Holds the reduction and the row length, which are the same for every merge.
  const Merge pattern_;

  std::vector<Swap> swaps_;
  std::size_t next_ = 0;
  bool sending_ = false;
  bool receiving_ = false;
  bool done_ = false;

  /// Charges the user for the most memory that merging all entries seen so far can take.
  std::vector<Charge> charges_;
  std::future<Entries> merging_;
  Entries own_;
  Entries incoming_;
  Transfers transfers_;
};

}  // namespace huddle::daemon
