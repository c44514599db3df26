#pragma once

#include <cstddef>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/daemon/algorithms/checker.h"

namespace huddle::daemon {

/// Gives an address to every element of one node's buffers. In a call that is in place, an input
/// span and an output span can have the same address.
class AddressSpace {
 public:
  AddressSpace(const Scenario& scenario, Node node, std::uint64_t scratch_count)
      : node_(node), scratch_count_(scratch_count), size_(scratch_count) {
    for (const Rank rank : scenario.placement.ranks_on(node)) {
      Side in = measure(scenario, rank, Buffer::kInput);
      Side out = measure(scenario, rank, Buffer::kOutput);
      if (scenario.in_place && in.blocks() != 0 && out.blocks() != 0) {
        auto [inner, outer] = in.blocks() < out.blocks() ? std::tie(in, out) : std::tie(out, in);
        allocate(outer);
        inner.base = outer.base + outer.starts[inner.first_block - outer.first_block];
      } else {
        allocate(in);
        allocate(out);
      }
      inputs_.push_back(std::move(in));
      outputs_.push_back(std::move(out));
    }
  }

  std::size_t size() const { return size_; }

  /// Returns the address of the span's first element. Throws unless the whole span exists.
  std::size_t address(const Span& span) const {
    std::size_t begin = 0;
    std::size_t count = scratch_count_;
    if (span.buffer != Buffer::kScratch) {
      const std::vector<Side>& sides = span.buffer == Buffer::kInput ? inputs_ : outputs_;
      if (span.local_rank >= sides.size() || !sides[span.local_rank].has(span.block)) {
        throw Violation(Fault::kMissingSide, node_, "touches a buffer or block that no rank has");
      }
      const Side& side = sides[span.local_rank];
      const std::size_t block = span.block - side.first_block;
      begin = side.base + side.starts[block];
      count = side.starts[block + 1] - side.starts[block];
    }
    if (span.offset > count || span.count > count - span.offset) {
      throw Violation(Fault::kOutOfBounds, node_, "reaches past the end of a buffer");
    }
    return begin + span.offset;
  }

  /// Calls `visit` with the span of each block of each local rank's input, or output.
  void for_each_block(Buffer buffer, const auto& visit) const {
    const std::vector<Side>& sides = buffer == Buffer::kInput ? inputs_ : outputs_;
    for (std::uint32_t local_rank = 0; local_rank < sides.size(); ++local_rank) {
      const Side& side = sides[local_rank];
      for (std::uint32_t i = 0; i < side.blocks(); ++i) {
        visit(
            Span{buffer, local_rank, side.first_block + i, 0, side.starts[i + 1] - side.starts[i]});
      }
    }
  }

 private:
  /// One rank's input or output.
  struct Side {
    std::size_t base = 0;
    std::uint32_t first_block = 0;
    /// The offset from `base` of each block, followed by the total length.
    std::vector<std::size_t> starts{0};

    std::size_t blocks() const { return starts.size() - 1; }
    bool has(std::uint32_t block) const {
      return block >= first_block && block - first_block < blocks();
    }
  };

  static Side measure(const Scenario& scenario, Rank rank, Buffer buffer) {
    const shm::Side holds = scenario.holds(rank, buffer);
    Side side;
    if (holds == shm::Side::kNone) return side;
    if (holds == shm::Side::kOwnBlock) side.first_block = static_cast<std::uint32_t>(rank);
    const int blocks = holds == shm::Side::kAllBlocks ? scenario.placement.ranks() : 1;
    for (std::uint32_t i = 0; i < static_cast<std::uint32_t>(blocks); ++i) {
      side.starts.push_back(side.starts.back() +
                            scenario.count(rank, buffer, side.first_block + i));
    }
    return side;
  }

  void allocate(Side& side) {
    side.base = size_;
    size_ += side.starts.back();
  }

  Node node_;
  std::size_t scratch_count_;
  std::size_t size_;
  std::vector<Side> inputs_;
  std::vector<Side> outputs_;
};

}  // namespace huddle::daemon
