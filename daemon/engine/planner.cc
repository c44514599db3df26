#include "daemon/engine/planner.h"

#include <algorithm>

#include "daemon/algorithms/allreduce.h"
#include "kernels/types.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kLargestSlot = 4 << 20;
constexpr std::size_t kUnstagedSlice = 16 << 20;
constexpr std::size_t kMaxKeptPlans = 64;

}  // namespace

std::size_t Placement::slot_bytes() const {
  // A ring cuts a slice into a chunk for each node, and each chunk should fill a frame.
  return std::min(static_cast<std::size_t>(position.size) * kMaxFrameBytes, kLargestSlot);
}

Layout Planner::lay_out(Call& call) const {
  const shm::Signature& signature = call.signature;
  if (!call.tally.is_unanimous() || signature.count == 0) return {};

  Layout layout{.slot_bytes = placement_.slot_bytes(),
                .reduction = {signature.dtype, signature.op, placement_.ranks},
                .element_bytes = kernels::element_bytes(signature.dtype)};
  layout.scratch_bytes = kernels::partial_bytes(layout.reduction);

  std::size_t slice_bytes = layout.slot_bytes;
  if (placement_.position.size > 1) {
    call.algorithm =
        signature.algorithm != HUDDLE_ALGORITHM_AUTO
            ? signature.algorithm
            : choose_allreduce(signature.count * layout.scratch_bytes, placement_.position.size);
  } else if (std::none_of(call.parties.begin(), call.parties.end(),
                          std::mem_fn(&Party::is_staged))) {
    // Nobody else needs to know these slices, and larger ones keep more workers busy.
    slice_bytes = kUnstagedSlice;
  }
  layout.slicing = shm::Slicing(signature.count, slice_bytes / layout.element_bytes);
  return layout;
}

std::shared_ptr<const Plan> Planner::plan(const Call& call, const Layout& layout,
                                          std::uint32_t slice) {
  const std::uint64_t count = layout.slicing.count(slice);
  const Key key{call.algorithm, call.signature.dtype, call.signature.op, count};
  if (const auto kept = plans_.find(key); kept != plans_.end()) return kept->second;

  PlanBuilder builder(kMaxFrameBytes / layout.scratch_bytes);
  const Seats seats{placement_.seats, kernels::inputs_are_partials(layout.reduction)};
  allreduce(builder, call.algorithm, placement_.position, seats, count);
  if (plans_.size() == kMaxKeptPlans) plans_.clear();
  return plans_[key] = std::make_shared<const Plan>(std::move(builder).build());
}

}  // namespace huddle::daemon
