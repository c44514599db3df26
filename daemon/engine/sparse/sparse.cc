#include "daemon/engine/sparse/sparse.h"

#include <algorithm>

#include "base/codec.h"

namespace huddle::daemon {
namespace {

using kernels::Contents;

/// A merge below both limits runs on the event loop, because it takes about as long as handing it
/// to another thread would.
constexpr std::uint64_t kMaxInlineEntries = 2048;
constexpr std::uint64_t kMaxInlineBytes = 1 << 20;

/// Calls `visit(tag, frame)` for each frame of `bytes`. The tags start at 1, because tag 0 is the
/// message that gives the number of entries.
void for_each_frame(std::span<std::byte> bytes, const auto& visit) {
  for (std::uint32_t tag = 1; !bytes.empty(); ++tag) {
    const auto frame = bytes.first(std::min<std::size_t>(bytes.size(), kMaxFrameBytes));
    visit(tag, frame);
    bytes = bytes.subspan(frame.size());
  }
}

}  // namespace

SparseAllreduce::SparseAllreduce(NodeCall& call, const kernels::Reduction& reduction,
                                 const GroupLayout& group, const Butterfly& butterfly,
                                 FrameMatcher& matcher, Workers& workers)
    : call_(call),
      group_(group),
      matcher_(matcher),
      workers_(workers),
      pattern_{reduction, call.signature.count},
      transfers_(matcher.routes()) {
  if (butterfly.proxy) swaps_.push_back({*butterfly.proxy, true, true, /*replaces=*/true});
  if (butterfly.extra) swaps_.push_back({.peer = *butterfly.extra, .receives = true});
  for (const Node partner : butterfly.partners) swaps_.push_back({partner, true, true});
  if (butterfly.extra) swaps_.push_back({.peer = *butterfly.extra, .sends = true});

  std::vector<EntriesView> parts;
  for (const RankBuffers& buffers : call.buffers) {
    charge_for(buffers.sparse_entries);
    parts.push_back({buffers.sparse_entries, buffers.in.host, buffers.out.host,
                     buffers.in.region.owner, buffers.out.region.owner});
  }
  start_merge(std::move(parts), Contents::kElements);
}

void SparseAllreduce::charge_for(std::uint64_t entries) {
  // Sorting takes 24 bytes for each entry, and a merge's inputs and its result exist at the same
  // time.
  const __uint128_t each = 24 + 2 * (8 + __uint128_t{pattern_.row_bytes(Contents::kPartials)});
  const auto bytes = static_cast<std::uint64_t>(std::min<__uint128_t>(each * entries, UINT64_MAX));
  charges_.push_back(matcher_.account().charge(Resource::kMemory, bytes));
}

bool SparseAllreduce::advance(bool checked) {
  bool worked = false;
  while (!done_ && step(checked)) worked = true;
  return worked;
}

bool SparseAllreduce::step(bool checked) {
  if (merging_.valid()) {
    if (merging_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
    own_ = merging_.get();
    return true;
  }
  if (!checked) return false;
  if (next_ == swaps_.size()) {
    call_.sparse_entries = own_.count();
    call_.sparse_result = own_.take_segment();
    call_.bytes = own_.bytes().size();
    return done_ = true;
  }

  const Swap swap = swaps_[next_];
  // The entries may have been read from a buffer that an aborted rank has refilled.
  if (matcher_.routes().has_aborted_rank()) return false;
  if (swap.sends && !std::exchange(sending_, true)) {
    matcher_.routes().send_message(swap.peer, id(0), encode(own_.count()));
    for_each_frame(own_.bytes(), [&](std::uint32_t tag, std::span<std::byte> frame) {
      transfers_.send(
          swap.peer, id(tag),
          {.payload = {frame, own_.region()}, .is_bulk = own_.bytes().size() > kMaxFrameBytes});
    });
    return true;
  }
  if (swap.receives && !receiving_) return receiving_ = start_receiving(swap);
  if (!transfers_.done()) return false;

  ++next_;
  sending_ = receiving_ = false;
  if (swap.replaces) {
    own_ = std::exchange(incoming_, {});
  } else if (swap.receives) {
    std::vector parts{std::exchange(own_, {}).view(), std::exchange(incoming_, {}).view()};
    // Both nodes put the lower node's entries first, so that they get the same bits.
    if (swap.peer < group_.node) std::swap(parts[0], parts[1]);
    start_merge(std::move(parts), Contents::kPartials);
  }
  return true;
}

bool SparseAllreduce::start_receiving(const Swap& swap) {
  const auto size = matcher_.take(swap.peer, id(0));
  if (!size) return false;
  const Contents contents = swap.replaces ? Contents::kElements : Contents::kPartials;
  const auto entries = decode<std::uint64_t>(size->text());
  charge_for(entries);
  incoming_ = Entries(entries, pattern_.row_bytes(contents), contents);
  for_each_frame(incoming_.bytes(), [&](std::uint32_t tag, std::span<std::byte> frame) {
    matcher_.receive(swap.peer, id(tag), {frame, incoming_.region()}, transfers_);
  });
  return true;
}

void SparseAllreduce::start_merge(std::vector<EntriesView> parts, Contents from) {
  const bool is_last = next_ == swaps_.size() || !swaps_[next_].receives;
  Merge merge{pattern_.reduction, pattern_.row, from,
              is_last ? Contents::kElements : Contents::kPartials, std::move(parts)};
  std::uint64_t entries = 0;
  for (const EntriesView& part : merge.parts) entries += part.count;
  const std::uint64_t bytes = entries * merge.row_bytes(from);
  const bool is_small = entries <= kMaxInlineEntries && bytes <= kMaxInlineBytes;

  const auto task = std::make_shared<std::packaged_task<Entries()>>(
      [merge = std::move(merge)]() mutable { return std::exchange(merge, {}).run(); });
  merging_ = task->get_future();
  call_.stopwatch.enter(Phase::kReducing);
  if (is_small) {
    (*task)();
  } else {
    workers_.start_job([task] { (*task)(); }, group_.share, bytes);
  }
}

}  // namespace huddle::daemon
