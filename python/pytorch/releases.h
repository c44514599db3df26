// What differs between the releases of PyTorch. The rest of the backend is written for the newest,
// on the base classes that are declared here.
#pragma once

#include <torch/version.h>

#include <map>
#include <mutex>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#define HUDDLE_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))
/// The flight recorder of this one release asks the backend, not the Work, when a call has ended.
#define HUDDLE_TORCH_HAS_COMPLETION_HOOKS (HUDDLE_TORCH_SINCE(15) && !HUDDLE_TORCH_SINCE(16))

namespace huddle::pytorch {

#if HUDDLE_TORCH_SINCE(13)
using PreMulSumSupplement = c10d::PreMulSumSupplement;
#else
using PreMulSumSupplement = c10d::NCCLPreMulSumSupplement;
#endif

struct OptionsBase : c10d::Backend::Options {
  using Options::Options;

#if !HUDDLE_TORCH_SINCE(14)
  virtual c10::intrusive_ptr<Options> clone() const = 0;
#endif
};

class WorkBase : public c10d::Work {
 public:
  using Work::Work;

#if !HUDDLE_TORCH_SINCE(14)
  virtual std::chrono::milliseconds getTimeout() const = 0;
#endif
#if !HUDDLE_TORCH_SINCE(16)
  virtual bool hasFutureResult() const = 0;
#endif
#if HUDDLE_TORCH_HAS_COMPLETION_HOOKS
  std::uint64_t getCompletionKey() const final { return key_; }

 private:
  static inline std::atomic<std::uint64_t> keys_ = 0;
  const std::uint64_t key_ = ++keys_;
#endif
};

/// PyTorch casts any backend that is registered as Gloo to ProcessGroupGloo, as DDP's logger does
/// to read `options_->threads`. So the first two members lie where that class has its own. The
/// class cannot be a base, because its constructor opens Gloo's connections.
template <class BackendOptions>
class BackendBase : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  BackendBase(int rank, int size, c10::intrusive_ptr<BackendOptions> options)
      : c10d::Backend(rank, size), options_(std::move(options)) {}

#if !HUDDLE_TORCH_SINCE(14)
  virtual WorkPtr all_gather_single(at::Tensor& output, at::Tensor& input,
                                    const c10d::AllgatherOptions& options) = 0;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) final {
    return all_gather_single(output, input, options);
  }

  virtual WorkPtr all_gather_single_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) = 0;
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) final {
    return all_gather_single_coalesced(outputs, inputs, options);
  }

  virtual WorkPtr gather_single(at::Tensor& output, at::Tensor& input,
                                const c10d::GatherOptions& options) = 0;

  virtual WorkPtr reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                        const c10d::ReduceScatterOptions& options) = 0;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) final {
    return reduce_scatter_single(output, input, options);
  }

  virtual WorkPtr reduce_scatter_single_coalesced(Tensors& outputs, Tensors& inputs,
                                                  const c10d::ReduceScatterOptions& options) = 0;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) final {
    return reduce_scatter_single_coalesced(outputs, inputs, options);
  }

  virtual WorkPtr all_to_all_single(at::Tensor& output, at::Tensor& input,
                                    std::vector<std::int64_t>& output_splits,
                                    std::vector<std::int64_t>& input_splits,
                                    const c10d::AllToAllOptions& options) = 0;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<std::int64_t>& output_splits,
                        std::vector<std::int64_t>& input_splits,
                        const c10d::AllToAllOptions& options) final {
    return all_to_all_single(output, input, output_splits, input_splits, options);
  }
#endif

 protected:
  const std::shared_ptr<void> in_place_of_gloos_store_;
  const c10::intrusive_ptr<BackendOptions> options_;

#if HUDDLE_TORCH_HAS_COMPLETION_HOOKS
 public:
  bool supportsCompletionHooks() const final { return true; }
  void registerCompletionHook(std::int64_t id, c10d::CompletionHook hook) final {
    const std::lock_guard lock(hooks_mutex_);
    hooks_[id] = std::move(hook);
  }
  void unregisterCompletionHook(std::int64_t id) final {
    const std::lock_guard lock(hooks_mutex_);
    hooks_.erase(id);
  }

 protected:
  void report_completion(c10d::Work& work) {
    std::unique_lock lock(hooks_mutex_);
    const auto hooks = hooks_;
    lock.unlock();
    if (hooks.empty()) return;
    work.getFutureResult()->addCallback(
        [hooks, key = work.getCompletionKey()](c10::ivalue::Future& result) {
          if (result.constValue().toInt() != static_cast<int>(c10d::WorkResult::SUCCESS)) return;
          for (const auto& [id, hook] : hooks) hook({.completionKey = key});
        });
  }

 private:
  std::mutex hooks_mutex_;
  std::map<std::int64_t, c10d::CompletionHook> hooks_;
#else
  void report_completion(c10d::Work& /*work*/) {}
#endif
};

}  // namespace huddle::pytorch
