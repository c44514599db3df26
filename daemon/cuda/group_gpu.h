#pragma once

#include <functional>
#include <list>
#include <memory>
#include <vector>

#include "daemon/cuda/helper_client.h"

namespace huddle::daemon::cuda {

/// One group's work on its user's GPUs.
class GroupGpu final : public Gpu {
 public:
  /// `on_progress` is called from the loop when some work has ended.
  GroupGpu(HelperClient& client, std::function<void()> on_progress)
      : client_(client), state_(std::make_shared<State>(State{std::move(on_progress)})) {}

  GpuFuture run(const GpuStep& step) override;
  GpuFuture await(std::shared_ptr<const GpuObject> event) override;
  GpuPointer pin(std::size_t bytes) override;

  /// Why some work that was waited for has failed.
  const std::optional<std::string>& failure() const { return state_->failure; }
  /// Whether a step that nobody waits for may still touch a rank's buffers. Until that is over,
  /// the ranks must not be told that anything has ended.
  bool is_draining() const;
  /// Frees the pinned memory that is not on loan.
  void trim() { pinned_.clear(); }

 private:
  /// The helper's answers may come after the group has gone.
  struct State {
    std::function<void()> on_progress;
    std::list<std::weak_ptr<bool>> steps;
    std::optional<std::string> failure;

    void settle(const std::weak_ptr<bool>& future, const std::optional<std::string>& outcome);
  };

  HelperClient& client_;
  const std::shared_ptr<State> state_;
  /// Those with no other owner are free.
  std::vector<HelperClient::Object> pinned_;
};

}  // namespace huddle::daemon::cuda
