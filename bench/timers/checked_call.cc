#include "bench/timers/checked_call.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cli/patterns/reduction.h"

namespace huddle::bench {
namespace {

/// 64 messages, as in osu_bw, but fewer large ones, since each message has its own buffer.
int window_for(std::size_t count) {
  constexpr std::size_t kMostElements = (16 << 20) / sizeof(float);
  return static_cast<int>(std::clamp<std::size_t>(kMostElements / count, 2, 64));
}

cli::Reduction sum_over(int ranks) { return {HUDDLE_FLOAT32, HUDDLE_SUM, ranks}; }

/// The first sum is at most 2^24, so it can be doubled this often and stay finite.
constexpr int kMostDoublings = 96;

}  // namespace

CheckedCall::CheckedCall(Library& library, const Assignment& assignment, const Call& call,
                         std::size_t count)
    : call_(call),
      rank_(assignment.rank),
      ranks_(assignment.size),
      window_(call.kind == Kind::kStream ? window_for(count) : 1),
      input_(sum_over(ranks_).input(call.reduces ? rank_ : 0)),
      result_(call.reduces ? sum_over(ranks_).result() : input_),
      most_sums_(kMostDoublings / static_cast<int>(std::bit_width(ranks_ - 1U))) {
  arguments_.count = count;
  for (int block = 0; block < blocks_in(call.in); ++block) {
    arguments_.in_counts.push_back(count_of({rank_, block}));
  }
  for (int block = 0; block < blocks_in(call.out); ++block) {
    arguments_.out_counts.push_back(count_of(origin_of(block)));
  }
  arguments_.out = allocate(library, call.out, arguments_.out_counts);
  arguments_.in =
      call.is_in_place ? arguments_.out : allocate(library, call.in, arguments_.in_counts);
  bound_ = library.bind(call.kind, arguments_);
}

void CheckedCall::prepare(std::uint64_t /*iteration*/) {
  ++generation_;
  write_input();
}

void CheckedCall::call() {
  if (call_.reduces && call_.is_in_place) {
    if (sums_ == most_sums_) write_input();
    ++sums_;
  }
  bound_();
}

std::uint64_t CheckedCall::check(std::uint64_t /*iteration*/) {
  if (!owns(call_.out)) return 0;
  if (sums_ > 1) {
    const auto shrink = static_cast<float>(std::pow(ranks_, 1 - sums_));
    for (float& value : arguments_.out) value *= shrink;
  }
  std::uint64_t wrong = 0;
  std::span<const float> rest = arguments_.out;
  for (int block = 0; const std::size_t count : arguments_.out_counts) {
    wrong += result_.count_wrong(std::as_bytes(rest.first(count)), offset_of(origin_of(block++)));
    rest = rest.subspan(count);
  }
  return wrong;
}

void CheckedCall::write_input() {
  sums_ = 0;
  if (!owns(call_.in)) return;
  std::span<float> rest = arguments_.in;
  for (int block = 0; const std::size_t count : arguments_.in_counts) {
    input_.write(std::as_writable_bytes(rest.first(count)), offset_of({rank_, block++}));
    rest = rest.subspan(count);
  }
}

int CheckedCall::blocks_in(Side side) const {
  if (side.blocks == Blocks::kOnePerRank) return ranks_;
  if (side.blocks == Blocks::kOnePerMessage) return window_;
  return side.blocks == Blocks::kOne ? 1 : 0;
}

CheckedCall::Origin CheckedCall::origin_of(int out_block) const {
  if (call_.out.blocks == Blocks::kOnePerMessage) return {kRoot, out_block};
  const int block = call_.in.blocks == Blocks::kOnePerRank ? rank_ : 0;
  if (call_.out.blocks == Blocks::kOnePerRank) return {out_block, block};
  return {call_.in.owners == Owners::kRootOnly ? kRoot : (rank_ + 1) % ranks_, block};
}

std::size_t CheckedCall::count_of(Origin origin) const {
  if (!call_.is_uneven) return arguments_.count;
  // Where the input has a block for each rank, the receiver decides the size. Otherwise the sender.
  const int rank = call_.in.blocks == Blocks::kOnePerRank ? origin.block : origin.rank;
  return arguments_.count * (rank % 2 == 0 ? 1 : 3) / 2;
}

std::uint64_t CheckedCall::offset_of(Origin origin) const {
  // A reduction's inputs must share one offset. They differ because each rank has its own pattern.
  constexpr std::uint64_t kPerRank = 1009;
  constexpr std::uint64_t kPerBlock = 2477;
  return generation_ + (call_.reduces ? 0 : kPerRank * origin.rank) + kPerBlock * origin.block;
}

bool CheckedCall::owns(Side side) const {
  return side.owners == Owners::kAll || (side.owners == Owners::kRootOnly) == (rank_ == kRoot);
}

std::span<float> CheckedCall::allocate(Library& library, Side side,
                                       std::span<const std::size_t> counts) {
  const std::size_t count = std::reduce(counts.begin(), counts.end());
  if (count == 0 || !owns(side)) return {};
  const Memory& memory = memory_.emplace_back(library.allocate(count * sizeof(float)));
  const std::span values(static_cast<float*>(memory.get()), count);
  // Memory that is reused from an earlier trial may already hold the right answer.
  std::ranges::fill(values, 0.5F);
  return values;
}

}  // namespace huddle::bench
