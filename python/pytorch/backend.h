#pragma once

#include <set>

#include "python/pytorch/descriptions.h"
#include "python/pytorch/join.h"
#include "python/pytorch/options.h"
#include "python/pytorch/work.h"

namespace huddle::pytorch {

inline constexpr std::string_view kHandlePrefix = "huddle:";

/// The c10d backend of one process group. backend.cc creates, splits, shrinks and ends it,
/// backend_reconfigure.cc changes its ranks, and backend_calls.cc has its collectives, sends and
/// receives.
class Backend final : public BackendBase<BackendOptions> {
 public:
  /// The backend has no group until `connect` or `reconfigure` is called.
  Backend(c10::intrusive_ptr<c10d::Store> store, int rank, GroupIdentity identity,
          c10::intrusive_ptr<BackendOptions> options);
  ~Backend() override;

  /// Returns once every rank has joined. See JoinRequest for `job`.
  void connect(const JoinGuard& guard = {}, std::string job = {});
  const c10::intrusive_ptr<BackendOptions>& options() const { return options_; }
  const std::vector<int>& members() const { return identity_.members; }

  const std::string getBackendName() const override;
  /// Unlike a cast, this also recognises a backend that PyTorch's debug mode has wrapped.
  static bool is_huddles_name(const std::string& name);
  c10::intrusive_ptr<Options> getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override {
    timeout_ = options_->timeout = timeout;
  }
  /// As on Gloo, there is nothing to turn on. The daemon times every call.
  void enableCollectivesTiming() override {}
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }
  c10d::ErrorType getError() override;
  void abort() override;
  void shutdown() override;

  bool supportsSplitting() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> split(const c10::intrusive_ptr<c10d::Store>& store,
                                          const std::vector<int>& ranks,
                                          const c10::intrusive_ptr<Options>& options) override;

  c10::intrusive_ptr<c10d::Backend> merge(const c10::intrusive_ptr<c10d::Store>& store,
                                          const c10::intrusive_ptr<Options>& options,
                                          const int& rank, const int& size) override;

  bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;

#ifdef C10D_BACKEND_HAS_RECONFIGURE
  bool supportsReconfigure() const override { return true; }
  c10d::ReconfigureHandle get_reconfigure_handle() const override { return handle_; }
  WorkPtr reconfigure(const c10d::ReconfigureOptions& options) override;
#endif

  bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }
  at::Tensor allocateTensor(long size, at::TensorOptions options) override;

  /// A blocking sum that counts as a write for autograd, and usually needs no Work.
  void sum_in_place(const at::Tensor& tensor);

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_coalesced(Tensors& tensors,
                              const c10d::AllreduceCoalescedOptions& options) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr all_gather_single(at::Tensor& output, at::Tensor& input,
                            const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override;
  WorkPtr all_gather_single_coalesced(Tensors& outputs, Tensors& inputs,
                                      const c10d::AllgatherOptions& options) override;

  WorkPtr gather(TensorLists& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override;
  WorkPtr gather_single(at::Tensor& output, at::Tensor& input,
                        const c10d::GatherOptions& options) override;
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs,
                  const c10d::ScatterOptions& options) override;

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_single(at::Tensor& output, at::Tensor& input,
                                const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_single_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override;

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override;
  WorkPtr all_to_all_single(at::Tensor& output, at::Tensor& input,
                            std::vector<std::int64_t>& output_splits,
                            std::vector<std::int64_t>& input_splits,
                            const c10d::AllToAllOptions& options) override;

  WorkPtr barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool wait_all_ranks) override;

  WorkPtr send(Tensors& tensors, int destination, int tag) override;
  WorkPtr recv(Tensors& tensors, int source, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;

 private:
  /// The fields that the options of all c10d collectives have.
  struct CommonOptions {
    CommonOptions() = default;
    // NOLINTNEXTLINE(google-explicit-constructor)
    CommonOptions(const auto& options) : timeout(options.timeout), is_blocking(!options.asyncOp) {}

    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
    /// If set, PyTorch waits for the Work as soon as it gets it.
    bool is_blocking = false;
  };
  /// Everything that is needed to make a Work, besides its calls.
  struct Submission {
    OpInfo op;
    CommonOptions options;
    at::TensorList inputs;
    TensorLists results;
  };

  RankAndSize rank_and_size() const { return {getRank(), getSize()}; }
  /// Converts a call's timeout for the C API. An unset timeout becomes the group's.
  std::int64_t timeout_ms(std::chrono::milliseconds call_timeout) const;

  /// Null until the backend has joined a group.
  std::shared_ptr<WorkTracker> tracker() const;
  /// Like `tracker`, but throws if there is none.
  std::shared_ptr<WorkTracker> joined_tracker() const;
  /// The group of some of this group's ranks.
  GroupIdentity subgroup(const std::vector<int>& ranks, std::string name) const;
  /// This backend's options, for another group.
  c10::intrusive_ptr<BackendOptions> options_for(const GroupIdentity& group,
                                                 std::chrono::milliseconds timeout) const;
  /// Joins `group`, which consists of `ranks`, or returns null if this rank is not among them.
  c10::intrusive_ptr<Backend> join_subgroup(const c10::intrusive_ptr<c10d::Store>& store,
                                            const std::vector<int>& ranks, GroupIdentity group,
                                            std::chrono::milliseconds timeout,
                                            const JoinGuard& guard) const;

  /// Submits one call. `describe` fills it in, or throws a Mistake to fail it on every rank.
  WorkPtr submit(Submission submission, const auto& describe);
  /// Submits a call for each dtype among the inputs. `describe` also gets the indices of the inputs
  /// that have that dtype.
  WorkPtr submit_by_dtype(Submission submission, const auto& describe);
  WorkTracker::CallPtr make_call(const Submission& submission, const auto& describe);
  WorkPtr make_work(Submission submission, Calls calls);

  /// Kept alive because rank 0's store may be the server that other ranks and later groups need.
  const c10::intrusive_ptr<c10d::Store> store_;
  std::atomic<std::chrono::milliseconds> timeout_;
  std::atomic<std::uint64_t> collectives_ = 0;
  GroupStreams streams_;
  GroupIdentity identity_;
  /// Guards `tracker_`, since one thread may abort while another reconfigures.
  mutable std::mutex tracker_mutex_;
  std::shared_ptr<WorkTracker> tracker_;

  /// Names this backend in a reconfiguration.
  const std::string handle_;
  std::set<std::int64_t> used_uuids_;
};

}  // namespace huddle::pytorch
