#pragma once

#include <deque>
#include <memory>

#include "daemon/algorithms/plan.h"
#include "daemon/call/node_call.h"
#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/workers.h"

namespace huddle::daemon {

/// How the elements of a call's plans lie in memory.
struct CallLayout {
  shm::Slicing slicing;
  std::size_t slot_bytes = 0;
  kernels::Reduction reduction;
  std::size_t element_bytes = 1;
  std::size_t scratch_bytes = 1;
  /// Empty unless some buffer is on a GPU.
  std::vector<RankLocations> locations;
};

/// Runs any plan on one slice of one call, round by round, and never blocks.
class Executor {
 public:
  Executor(FrameMatcher& matcher, Workers& workers, const Share& share, ScratchPool& scratch)
      : matcher_(matcher),
        workers_(workers),
        share_(share),
        pool_(scratch),
        transfers_(matcher.routes()) {}
  Executor(const Executor&) = delete;
  ~Executor() { stop(); }

  /// `call` and `layout` must last until `stop`.
  void start(std::shared_ptr<const Plan> plan, NodeCall& call, const CallLayout& layout,
             std::uint32_t slice);
  /// Starts every round that can start, and reports whether any did or ended. Rounds that write a
  /// rank's output wait for `agreed`, so a call that is refused leaves every buffer as it was.
  bool advance(bool checked);
  bool done() const { return next_round_ == plan_->rounds.size() && !in_round_; }
  bool is_computing() const;
  bool is_on_gpu() const;
  /// What its local steps are doing, if any are under way.
  std::optional<Phase> local_phase() const;
  /// Lets go of all buffers. If not done, the call must be retired from the exchange too.
  void stop();

 private:
  bool may_start(const Round& round, bool checked) const;
  void start_round(const Round& round);
  void start_task(const LocalStep& step);
  void start_on_gpu(const LocalStep& step);
  std::size_t width(const Span& span) const;
  /// The rank's own memory, or null for a span in the daemon's or in a staging slot.
  const RankMemory* buffer_of(const Span& span) const;
  /// In bytes, from the start of that memory, or else of the daemon's or of the rank's slots.
  std::uint64_t offset_of(const Span& span) const;
  std::span<std::byte> locate(const Span& span) const;

  FrameMatcher& matcher_;
  Workers& workers_;
  const Share share_;
  ScratchPool& pool_;

  std::shared_ptr<const Plan> plan_;
  NodeCall* call_ = nullptr;
  const CallLayout* layout_ = nullptr;
  std::uint32_t slice_ = 0;
  /// The daemon's memory holds scratch and then the bounce buffer. It is pinned for a GPU's call.
  ScratchPool::Lease scratch_;
  GpuPointer pinned_;

  std::size_t next_round_ = 0;
  bool in_round_ = false;
  Transfers transfers_;
  /// The first `tasks_used_` are with the workers. The rest are kept for their memory.
  std::deque<Task> tasks_;
  std::size_t tasks_used_ = 0;
  std::vector<GpuFuture> gpu_steps_;
  bool folds_on_gpu_ = false;
};

}  // namespace huddle::daemon
