#pragma once

#include <deque>
#include <memory>

#include "daemon/datapath/frame_matcher.h"
#include "daemon/datapath/workers.h"
#include "daemon/engine/slice_memory.h"

namespace huddle::daemon {

/// Runs any plan on one slice of one call, round by round, and never blocks. A round does not wait
/// for the transport to release the payloads of earlier rounds, unless it would overwrite one.
///
/// Where a round only waits for frames that the next one reduces, each frame is reduced by
/// whichever thread has received it. The bits are the same, since a fold treats each element by
/// itself.
class Executor {
 public:
  /// See Workers::start for `budget`, which the caller renews at each turn of the event loop.
  Executor(FrameMatcher& matcher, Workers& workers, const Share& share, ScratchPool& scratch,
           std::size_t& budget)
      : matcher_(matcher),
        budget_(budget),
        workers_(workers),
        share_(share),
        pool_(scratch),
        transfers_(matcher.routes()) {}
  Executor(const Executor&) = delete;
  ~Executor() { stop(); }

  /// `call` and `layout` must stay valid until `stop`.
  void start(std::shared_ptr<const Plan> plan, NodeCall& call, const CallLayout& layout,
             std::uint32_t slice);
  /// Starts every round that can start, and returns whether any round started or ended. A round
  /// that writes a rank's output waits until `checked` says that the signature check has passed. So
  /// a mismatched or rejected call leaves every buffer as it was.
  bool advance(bool checked);
  bool done() const {
    return next_round_ == plan_->rounds.size() && !in_round_ && transfers_.done();
  }
  bool is_computing() const { return !steps_left_.empty() || has_tasks(); }
  bool is_on_gpu() const;
  /// The phase of the local steps that are running, if any are.
  std::optional<Phase> local_phase() const;
  /// Releases all buffers. If the plan is not done, the transport may use them for a moment more.
  /// See Routes::is_draining.
  void stop();

 private:
  /// A fold that runs frame by frame, as its input arrives. It keeps its buffers mapped.
  struct FusedFold {
    const LocalStep* step = nullptr;
    /// The source that is being received.
    std::span<std::byte> arriving;
    Task task;
    std::vector<double> scales;
    std::vector<Region> regions;
    std::atomic<Duration::rep> time = 0;
  };

  bool has_tasks() const;
  /// A round's sends may start before its receives and local steps, which write memory.
  bool may_send(const Round& round, bool checked) const;
  bool may_write(const Round& round, bool checked) const;
  bool overlaps_a_lent_payload(const Span& span) const;
  FrameId id(const Transfer& transfer) const;
  void start_sends(const Round& round);
  void start_writes(const Round& round, bool checked);
  /// Starts the next batch of the round's local steps.
  void start_steps();
  /// Chooses the folds of `next` that can run as the frames of `round` arrive.
  void fuse_folds(const Round& round, const Round& next);
  /// The source of the step that the round's receives fill, if they touch nothing else of it.
  const Span* sole_arriving_source(const Round& round, const LocalStep& step) const;
  std::function<void()> continuation_for(const Transfer& receive) const;
  void describe(Task& task, const LocalStep& step, std::span<const double> scales) const;
  void start_task(const LocalStep& step);
  void start_on_gpu(const LocalStep& step);

  FrameMatcher& matcher_;
  std::size_t& budget_;
  Workers& workers_;
  const Share share_;
  ScratchPool& pool_;

  std::shared_ptr<const Plan> plan_;
  NodeCall* call_ = nullptr;
  const CallLayout* layout_ = nullptr;
  std::uint32_t slice_ = 0;
  SliceMemory memory_;

  std::size_t next_round_ = 0;
  /// Whether the sends of the next round have started.
  bool has_sent_ = false;
  bool in_round_ = false;
  Transfers transfers_;
  /// The payloads that the transport may still hold, with the numbers of their sends.
  std::vector<std::pair<std::uint64_t, std::span<const std::byte>>> lent_;
  /// The steps of the next round that the receives of this one do.
  std::vector<std::shared_ptr<FusedFold>> fused_;
  /// The steps of this round that have yet to start, and those that its receives have done.
  std::span<const LocalStep> steps_left_;
  std::vector<std::shared_ptr<FusedFold>> done_already_;
  /// The first `tasks_used_` tasks have been given to the workers. The rest are kept to save
  /// allocations.
  std::deque<Task> tasks_;
  std::size_t tasks_used_ = 0;
  std::vector<GpuFuture> gpu_steps_;
  bool folds_on_gpu_ = false;
};

}  // namespace huddle::daemon
