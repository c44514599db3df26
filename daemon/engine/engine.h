#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/engine/check/mismatch_locator.h"
#include "daemon/engine/check/signature_check.h"
#include "daemon/engine/planner.h"
#include "daemon/engine/sparse/sparse.h"
#include "daemon/engine/window.h"

namespace huddle::daemon {

/// Runs one group's collectives on one node. Calls start and finish in order. A window of slices
/// runs at once, which is what overlaps copying, reducing and sending.
///
/// The engine knows nothing of control segments or sockets, and reads the clock only to time its
/// calls.
class Engine {
 public:
  Engine(const GroupLayout& group, FrameMatcher& matcher, Workers& workers, ScratchPool& scratch);
  Engine(const Engine&) = delete;
  ~Engine();

  /// Calls must be submitted in the order of their numbers.
  void submit(std::unique_ptr<NodeCall> call);
  /// Makes whatever progress is possible without blocking, and returns whether there was any. The
  /// caller must check that no rank has aborted before it calls this, and again before a
  /// result is reported.
  bool advance();
  /// Returns the oldest call if it has succeeded or was rejected, and otherwise null. Nothing
  /// touches its buffers any more. Throws if the ranks' calls or the nodes' decisions do not match.
  std::unique_ptr<NodeCall> take_finished();

  Window& window() { return window_; }
  /// Null if there is no call.
  const NodeCall* oldest() const {
    return operations_.empty() ? nullptr : operations_.front().call.get();
  }
  /// How many slices of the oldest call have their result.
  std::uint32_t finished_slices() const;
  /// Whether the workers are running any of its tasks. No event announces the end of a task, so the
  /// caller must keep polling while this is true.
  bool is_computing() const;
  /// The local ranks that hold up the next slice. The flag is true if the engine waits for that
  /// rank's CUDA stream, and false if it waits for the rank to fill a staging slot.
  std::vector<std::pair<std::uint32_t, bool>> local_ranks_awaited() const;

 private:
  /// A submitted call, and the engine's progress with it.
  struct Operation {
    std::unique_ptr<NodeCall> call;
    CallLayout layout;
    /// Created when the call enters the window.
    std::optional<SignatureCheck> check;
    /// How many of its slices have started, and how many have finished.
    std::uint32_t started = 0;
    std::uint32_t finished = 0;
    /// The nodes that send to this one, and so need its credit, and the credit that they have.
    std::vector<Node> senders;
    std::uint32_t granted = FrameMatcher::kInitialCredit;

    /// Set for a sparse allreduce, which has no slices.
    std::unique_ptr<SparseAllreduce> sparse;

    /// Whether the signature check has ended, and has found that all ranks' calls match.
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
  void grant_credit(Operation& operation);
  void update_stopwatches();
  /// The phase that an operation is in, or nothing if it has no work left. `place` is the position
  /// of its first running slice in the window.
  std::optional<Phase> phase_of(const Operation& operation, std::size_t place) const;

  const GroupLayout& group_;
  FrameMatcher& matcher_;
  Workers& workers_;
  ScratchPool& scratch_;
  const Butterfly butterfly_;
  Planner planner_;
  std::deque<Operation> operations_;
  std::optional<MismatchLocator> mismatch_locator_;
  Window window_;
  /// See Executor.
  std::size_t budget_ = 0;
  /// The executors of the running slices, in the order of calls and slices, and the others.
  std::deque<std::unique_ptr<Executor>> running_;
  std::vector<std::unique_ptr<Executor>> idle_;
};

}  // namespace huddle::daemon
