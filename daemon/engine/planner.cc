#include "daemon/engine/planner.h"

#include <algorithm>

#include "daemon/call/host_reason.h"
#include "kernels/device_fold.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

/// The slice size on one node, when no buffer is staged or on a GPU.
constexpr std::size_t kUnstagedSlice = 16 << 20;
/// The slice size for a call that stays on one node's GPUs. Each slice costs a round trip to the
/// helper, in which time a GPU could reduce tens of MiB.
constexpr std::size_t kSliceOnGpus = 128 << 20;
constexpr std::size_t kMaxCachedPlans = 32;

std::vector<std::uint64_t> counts_in_slice(const shm::BufferBlocks& blocks,
                                           const shm::Slicing& slicing, std::uint32_t slice) {
  std::vector<std::uint64_t> counts(blocks.end());
  for (std::uint32_t block = 0; block < blocks.end(); ++block) {
    counts[block] = slicing.part_of(blocks.count(block), slice);
  }
  return counts;
}

}  // namespace

CallLayout Planner::lay_out(NodeCall& call) const {
  if (!call.summary.is_unanimous()) return {};
  const shm::Signature& signature = call.signature;
  const shm::Shape& shape = call.buffers.front().shape;
  const int nodes = group_.placement.nodes();

  CallLayout layout{.slot_bytes = group_.slot_bytes(),
                    .reduction = {signature.dtype, signature.op,
                                  static_cast<std::uint32_t>(group_.placement.ranks()),
                                  group_.has_wide_partials(signature.dtype)},
                    .element_bytes = shape.width,
                    .scratch_bytes = shape.width};
  if (traits(signature.collective).reduces) {
    layout.scratch_bytes = kernels::partial_bytes(layout.reduction);
  }
  call.bytes = shape.bytes();
  call.choice = signature.choice.algorithm != HUDDLE_ALGORITHM_AUTO
                    ? signature.choice
                    : choose_algorithm(group_.rules, signature.collective, call.bytes, nodes);
  layout.slicing = choose_slicing(call, layout);
  layout.is_bulk = call.bytes > kMaxFrameBytes;

  call.summary.add(group_.own_ranks().front(),
                   PlanDecision{.choice = call.choice,
                                .step = layout.slicing.step(),
                                .partial_bytes = static_cast<std::uint32_t>(layout.scratch_bytes),
                                .frame_bytes = kMaxFrameBytes});
  return layout;
}

shm::Slicing Planner::choose_slicing(const NodeCall& call, CallLayout& layout) const {
  const int nodes = group_.placement.nodes();
  // The signature check is a barrier already.
  if (call.signature.collective == Collective::kBarrier) return {};

  const shm::Shape& shape = call.buffers.front().shape;
  std::uint64_t longest = 0;
  bool staged = false;
  for (const RankBuffers& buffers : call.buffers) {
    longest = std::max({longest, buffers.shape.all.longest(), buffers.shape.out.longest()});
    staged |= buffers.staged_slices != 0;
    if (call.gpu == nullptr) continue;
    layout.locations.push_back(
        {location_of(buffers.in, shape.width), location_of(buffers.out, shape.width)});
  }
  // If neither another node nor a staging rank depends on the slice size, larger slices keep more
  // workers busy.
  std::size_t bytes = layout.slot_bytes;
  if (nodes == 1 && !staged && call.gpu == nullptr) {
    bytes = kUnstagedSlice;
  } else if (nodes == 1 && !staged && find_host_reason(call) == shm::HostReason::kNone) {
    bytes = kSliceOnGpus;
  }
  return {longest, shape.step(bytes)};
}

std::shared_ptr<const Plan> Planner::plan(const NodeCall& call, const CallLayout& layout,
                                          std::uint32_t slice) {
  const auto make = [&] {
    Plan plan = make_plan(params_for(call, layout, slice));
    if (call.gpu != nullptr) {
      plan = bounce_through_host(plan, layout.locations, kernels::kMaxDeviceBuffers);
    }
    return std::make_shared<const Plan>(std::move(plan));
  };
  if (current_.number != call.number) current_ = {call.number};
  if (call.signature.form == shm::CountForm::kUneven) {
    if (slice >= current_.valid_until) current_.plan = make();
    auto plan = current_.plan;
    if (slice + 1 == layout.slicing.slices()) current_ = {};
    return plan;
  }

  shm::Signature signature = call.signature;
  signature.choice = call.choice;
  signature.count = layout.slicing.part_of(signature.count, slice);
  signature.digest = 0;
  auto found = std::find_if(cache_.begin(), cache_.end(), [&](const CachedPlan& cached) {
    return cached.signature == signature && cached.locations == layout.locations;
  });
  if (found == cache_.end()) {
    if (cache_.size() == kMaxCachedPlans) cache_.pop_back();
    found = cache_.insert(cache_.end(), {signature, layout.locations, make()});
  }
  std::rotate(cache_.begin(), found, found + 1);
  if (slice + 1 == layout.slicing.slices()) current_ = {};
  return cache_.front().plan;
}

PlanParams Planner::params_for(const NodeCall& call, const CallLayout& layout,
                               std::uint32_t slice) {
  const shm::Signature& signature = call.signature;
  const shm::Traits& kind = traits(signature.collective);
  PlanParams params{
      .placement = group_.placement,
      .node = group_.node,
      .collective = signature.collective,
      .choice = call.choice,
      .root = Rank{signature.root},
      .inputs_are_partials = !kind.reduces || kernels::inputs_are_partials(layout.reduction),
      .frame_count = kMaxFrameBytes / layout.scratch_bytes};

  if (signature.collective == Collective::kAlltoall) {
    if (!current_.exchange) {
      const auto count_in = [&](const shm::BufferBlocks shm::Shape::*side) {
        return [&call, side](std::uint32_t local_rank, Rank other) {
          return (call.buffers[local_rank].shape.*side).count(static_cast<std::uint32_t>(other));
        };
      };
      current_.exchange.emplace(group_.placement, group_.node, count_in(&shm::Shape::in),
                                count_in(&shm::Shape::out));
    }
    params.exchange = &*current_.exchange;
    params.slice = {layout.slicing.begin(slice), layout.slicing.step()};
    current_.valid_until = current_.exchange->advance_to(params.slice) / layout.slicing.step();
  } else if (kind.has_blocks()) {
    const shm::BufferBlocks& blocks = call.buffers.front().shape.all;
    params.blocks = counts_in_slice(blocks, layout.slicing, slice);
    current_.valid_until = UINT64_MAX;
    for (std::uint32_t block = 0; block < blocks.end(); ++block) {
      if (params.blocks[block] == 0) continue;
      current_.valid_until =
          std::min(current_.valid_until, blocks.count(block) / layout.slicing.step());
    }
  } else {
    params.count = layout.slicing.part_of(signature.count, slice);
  }
  return params;
}

}  // namespace huddle::daemon
