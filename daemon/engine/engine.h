#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/engine/check/mismatch_locator.h"
#include "daemon/engine/check/signature_check.h"
#include "daemon/engine/planner.h"
#include "daemon/engine/sparse/sparse.h"

namespace huddle::daemon {

/// Runs one group's collectives on one node. Calls start and finish in order, with up to kWindow
/// slices under way, which is what overlaps copying, reducing and sending. It knows no board or
/// socket, and reads the clock only to time its calls.
class Engine {
 public:
  Engine(const GroupLayout& group, FrameMatcher& matcher, Workers& workers, ScratchPool& scratch);
  Engine(const Engine&) = delete;
  ~Engine();

  /// In the order of their numbers.
  void submit(std::unique_ptr<NodeCall> call);
  /// Does what can be done now, and reports whether there was anything. The caller checks that no
  /// rank has quit before this, and again before the transport writes or a result is reported.
  bool advance();
  /// The oldest call, if it has succeeded or was rejected. Nothing touches its buffers. Throws if
  /// the ranks' calls or the nodes' choices do not match.
  std::unique_ptr<NodeCall> take_finished();

  /// How many slices of the oldest call have their result.
  std::uint32_t finished_slices() const;
  /// Whether the workers have any of its tasks, whose end nothing announces.
  bool is_computing() const;
  /// The seats whose staging or stream holds up the next slice, and whether it is the stream.
  std::vector<std::pair<std::uint32_t, bool>> local_ranks_awaited() const;

 private:
  struct Operation {
    std::unique_ptr<NodeCall> call;
    CallLayout layout;
    /// Made when the call enters the window.
    std::optional<SignatureCheck> check;
    std::uint32_t started = 0;
    std::uint32_t finished = 0;
    /// The nodes that send to this one, and so need its credit.
    std::vector<Node> senders;

    /// Runs in place of slices.
    std::unique_ptr<SparseAllreduce> sparse;

    bool checked() const {
      return check && check->done() && call->summary.is_unanimous() &&
             !call->summary.is_unbalanced();
    }
  };

  void open(Operation& operation);
  void report_mismatch(const NodeCall& call);
  bool start_slices();
  void start_slice(Operation& operation);
  bool run_slices();
  void finish_slice(Operation& operation);
  void update_stopwatches();
  /// Its slices under way start at `place` in the window. Nothing if it has nothing left to do.
  std::optional<Phase> phase_of(const Operation& operation, std::size_t place) const;

  const GroupLayout& group_;
  FrameMatcher& matcher_;
  Workers& workers_;
  const Butterfly butterfly_;
  Planner planner_;
  std::deque<Operation> operations_;
  std::optional<MismatchLocator> mismatch_locator_;
  /// A ring. The slices under way start at `oldest_`, in the order of calls and slices.
  std::deque<Executor> executors_;
  std::size_t oldest_ = 0;
  std::size_t running_ = 0;
};

}  // namespace huddle::daemon
