#include "daemon/engine/planner.h"

#include <algorithm>

#include "kernels/device_fold.h"

namespace huddle::daemon {
namespace {

using shm::Collective;

constexpr std::size_t kUnstagedSlice = 16 << 20;
/// Each slice costs a round trip to the helper, in which a GPU could reduce tens of MiB.
constexpr std::size_t kSliceOnGpus = 128 << 20;
constexpr std::size_t kMaxKeptPlans = 32;

MemoryLocation residence_of(const RankMemory& memory, std::size_t width) {
  if (!memory.gpu) return {};
  MemoryLocation residence = memory.gpu.memory->residence;
  residence.folds &= memory.gpu.offset % width == 0;
  return residence;
}

/// Whether no byte of a call on one node has to pass through host memory.
bool stays_on_gpus(const Call& call, const Layout& layout) {
  MemoryLocation all;
  for (const RankLocations& seat : layout.residences) all = all + seat.in + seat.out;
  const bool can_fold = all.folds && call.parties.size() <= kernels::kMaxDeviceBuffers;
  return all.is_connected() && (can_fold || !traits(call.signature.collective).reduces) &&
         std::none_of(call.parties.begin(), call.parties.end(), [](const RankBuffers& party) {
           return party.in.host != nullptr || party.out.host != nullptr;
         });
}

std::vector<std::uint64_t> counts_in_slice(const shm::BufferBlocks& blocks,
                                           const shm::Slicing& slicing, std::uint32_t slice) {
  std::vector<std::uint64_t> counts(blocks.end());
  for (std::uint32_t block = 0; block < blocks.end(); ++block) {
    counts[block] = slicing.part_of(blocks.count(block), slice);
  }
  return counts;
}

}  // namespace

Layout Planner::lay_out(Call& call) const {
  if (!call.summary.is_unanimous()) return {};
  const shm::Signature& signature = call.signature;
  const shm::Shape& shape = call.parties.front().shape;
  const int nodes = layout_.placement.nodes();

  Layout layout{.slot_bytes = layout_.slot_bytes(),
                .reduction = {signature.dtype, signature.op,
                              static_cast<std::uint32_t>(layout_.placement.ranks()),
                              layout_.has_wide_partials(signature.dtype)},
                .element_bytes = shape.width,
                .scratch_bytes = shape.width};
  if (traits(signature.collective).reduces) {
    layout.scratch_bytes = kernels::partial_bytes(layout.reduction);
  }
  call.bytes = shape.bytes();
  call.choice = signature.choice.algorithm != HUDDLE_ALGORITHM_AUTO
                    ? signature.choice
                    : choose_algorithm(layout_.rules, signature.collective, call.bytes, nodes);
  layout.slicing = cut(call, layout);

  call.summary.add(layout_.own_ranks().front(),
                   Choice{.choice = call.choice,
                          .step = layout.slicing.step(),
                          .partial_bytes = static_cast<std::uint32_t>(layout.scratch_bytes),
                          .frame_bytes = kMaxFrameBytes});
  return layout;
}

shm::Slicing Planner::cut(const Call& call, Layout& layout) const {
  const int nodes = layout_.placement.nodes();
  if (call.signature.collective == Collective::kBarrier) return {nodes > 1 ? 1U : 0U, 1};

  const shm::Shape& shape = call.parties.front().shape;
  std::uint64_t longest = 0;
  bool staged = false;
  for (const RankBuffers& party : call.parties) {
    longest = std::max({longest, party.shape.all.longest(), party.shape.out.longest()});
    staged |= party.staged_slices != 0;
    if (call.gpu == nullptr) continue;
    layout.residences.push_back(
        {residence_of(party.in, shape.width), residence_of(party.out, shape.width)});
  }
  // Where nobody else needs to know the slices, larger ones keep more workers busy.
  std::size_t bytes = layout.slot_bytes;
  if (nodes == 1 && !staged && call.gpu == nullptr) {
    bytes = kUnstagedSlice;
  } else if (nodes == 1 && !staged && stays_on_gpus(call, layout)) {
    bytes = kSliceOnGpus;
  }
  return {longest, shape.step(bytes)};
}

std::shared_ptr<const Plan> Planner::plan(const Call& call, const Layout& layout,
                                          std::uint32_t slice) {
  const auto make = [&] {
    Plan plan = make_plan(pose(call, layout, slice));
    if (call.gpu != nullptr) {
      plan = bounce_through_host(plan, layout.residences, kernels::kMaxDeviceBuffers);
    }
    return std::make_shared<const Plan>(std::move(plan));
  };
  if (call.signature.form == shm::CountForm::kUneven) return make();

  shm::Signature signature = call.signature;
  signature.choice = call.choice;
  signature.count = layout.slicing.part_of(signature.count, slice);
  signature.digest = 0;
  auto found = std::find_if(kept_.begin(), kept_.end(), [&](const Kept& kept) {
    return kept.signature == signature && kept.residences == layout.residences;
  });
  if (found == kept_.end()) {
    if (kept_.size() == kMaxKeptPlans) kept_.pop_back();
    found = kept_.insert(kept_.end(), {signature, layout.residences, make()});
  }
  std::rotate(kept_.begin(), found, found + 1);
  return kept_.front().plan;
}

PlanParams Planner::pose(const Call& call, const Layout& layout, std::uint32_t slice) const {
  const shm::Signature& signature = call.signature;
  const shm::Traits& kind = traits(signature.collective);
  PlanParams params{
      .placement = layout_.placement,
      .node = layout_.node,
      .collective = signature.collective,
      .choice = call.choice,
      .root = Rank{signature.root},
      .inputs_are_partials = !kind.reduces || kernels::inputs_are_partials(layout.reduction),
      .frame_count = kMaxFrameBytes / layout.scratch_bytes};

  if (signature.collective == Collective::kAlltoall) {
    for (const RankBuffers& party : call.parties) {
      params.sent.push_back(counts_in_slice(party.shape.in, layout.slicing, slice));
      params.expected.push_back(counts_in_slice(party.shape.out, layout.slicing, slice));
    }
  } else if (kind.has_blocks()) {
    params.blocks = counts_in_slice(call.parties.front().shape.all, layout.slicing, slice);
  } else {
    params.count = layout.slicing.part_of(signature.count, slice);
  }
  return params;
}

}  // namespace huddle::daemon
