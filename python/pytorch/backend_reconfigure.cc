// PyTorch's reconfigure API, from 2.16 on: the program names the ranks of a group anew, by handles
// that they have exchanged. The backend leaves its group and joins another through the store.
#include "python/pytorch/backend.h"

#ifdef C10D_BACKEND_HAS_RECONFIGURE

#include <c10/util/hash.h>

#include <algorithm>
#include <charconv>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include "python/pytorch/interpreter.h"

namespace huddle::pytorch {
namespace {

using Handles = std::vector<c10d::ReconfigureHandle>;

/// A reconfiguration is over when `reconfigure` returns.
class FinishedWork final : public c10d::Work {
 public:
  FinishedWork() { finish(); }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(c10::IValue(std::vector<at::Tensor>()));
    return future;
  }
};

int rank_in(const c10d::ReconfigureHandle& handle) {
  int rank = -1;
  std::from_chars(handle.data() + kHandlePrefix.size(), handle.data() + handle.size(), rank);
  return rank;
}

/// Handles sort by the rank that their process was started with. So in a set, a replacement gets
/// the place of the rank that it replaces.
Handles in_rank_order(const c10d::ReconfigureOptions& options) {
  Handles handles =
      std::visit([](const auto& all) { return Handles(all.begin(), all.end()); }, options.handles);
  Handles sorted = handles;
  std::sort(sorted.begin(), sorted.end());
  if (handles.empty()) fail("reconfigure requires at least one handle");
  for (const std::string& handle : handles) {
    if (!handle.starts_with(kHandlePrefix)) {
      fail(c10::str("reconfigure was passed \"", handle, "\", which is not a handle of Huddle's"));
    }
  }
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end()) {
    fail(c10::str("reconfigure handles must be unique, but ", *twice, " is given twice"));
  }
  return std::holds_alternative<Handles>(options.handles) ? handles : sorted;
}

}  // namespace

c10::intrusive_ptr<c10d::Work> Backend::reconfigure(const c10d::ReconfigureOptions& options) {
  const Handles handles = in_rank_order(options);
  const auto own = std::find(handles.begin(), handles.end(), handle_);
  if (own == handles.end()) {
    fail(c10::str("this rank's reconfigure handle, ", handle_, ", is not part of the new group"));
  }
  if (!used_uuids_.insert(options.uuid).second) {
    fail(
        c10::str("the reconfigure uuid ", options.uuid, " was already used. Each needs a new one"));
  }

  if (const std::shared_ptr<WorkTracker> old = tracker()) {
    const WithoutGil released;
    old->close_quickly();
    const std::lock_guard lock(tracker_mutex_);
    tracker_.reset();
  }

  const auto rank = static_cast<int>(own - handles.begin());
  const auto size = static_cast<int>(handles.size());
  GroupIdentity group = GroupIdentity::standalone(identity_.first_name(), size);
  group.is_default = identity_.is_default;
  group.label = identity_.label;
  if (!group.is_default) std::ranges::transform(handles, group.world_ranks.begin(), rank_in);
  c10d::PrefixStore store(c10::str("reconfigure/", options.uuid), store_);
  // The handles tell these processes from all others, whichever launchers have started them.
  const JoinRequest request{
      .rank = rank,
      .timeout_ms = timeout_ms(options.timeout.value_or(c10d::kUnsetTimeout)),
      .job = "reconfigure " + c10::sha1(c10::Join(" ", handles)).str().substr(0, 16),
      .store_address = address_of(*store_)};
  std::shared_ptr<WorkTracker> joined = WorkTracker::open(join(store, group, request), group);

  const std::lock_guard lock(tracker_mutex_);
  tracker_ = std::move(joined);
  identity_ = std::move(group);
  rank_ = rank;
  size_ = size;
  collectives_ = 0;
  return c10::make_intrusive<FinishedWork>();
}

}  // namespace huddle::pytorch

#endif
