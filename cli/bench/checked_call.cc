#include "cli/bench/checked_call.h"

#include <algorithm>
#include <random>

#include <huddle/group.hpp>

#include "cli/patterns/reduction.h"
#include "kernels/types.h"

namespace huddle::cli {
namespace {

using shm::Side;

/// A pattern that is the same on every rank. Any bits will do, since they are only copied.
Pattern random_bits(huddle_dtype dtype) {
  std::vector<std::uint64_t> words(Pattern::kPeriod);
  std::ranges::generate(words, std::mt19937_64());
  return {words, kernels::element_bytes(dtype)};
}

int blocks_of(Side side, bool root_only, const Arguments& arguments) {
  if (side == Side::kNone || (root_only && arguments.group.rank() != arguments.root)) return 0;
  return side == Side::kAllBlocks ? arguments.group.size() : 1;
}

Arguments arguments_for(Group& group, const BenchSettings& settings, std::size_t count) {
  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  options.scale = Reduction::scale(group.rank());
  options.algorithm = settings.algorithm;
  options.base = settings.base;
  return {.group = group,
          .count = count,
          .dtype = settings.dtype,
          .op = settings.op,
          .root = settings.root,
          .options = options};
}

}  // namespace

CheckedCall::CheckedCall(Group& group, const BenchSettings& settings, std::size_t count,
                         const RankGpu* gpu)
    : collective_(*settings.collective),
      arguments_(arguments_for(group, settings, count)),
      rank_(group.rank()),
      ranks_(group.size()),
      block_bytes_(count * kernels::element_bytes(settings.dtype)),
      in_blocks_(blocks_of(collective_.in, collective_.root_in, arguments_)),
      out_blocks_(blocks_of(collective_.out, collective_.root_out, arguments_)),
      input_(collective_.reduces ? Reduction{settings.dtype, settings.op, ranks_}.input(rank_)
                                 : random_bits(settings.dtype)),
      result_(collective_.reduces ? Reduction{settings.dtype, settings.op, ranks_}.result()
                                  : input_),
      out_(allocate(out_blocks_, settings.memory)),
      in_(collective_.in_place ? out_ : allocate(in_blocks_, settings.memory)) {
  // Memory reused from the previous size may already hold the right answer, so overwrite it.
  std::ranges::fill(out_, std::byte{0xa5});
  arguments_.in = in_;
  arguments_.out = out_;
  if (gpu == nullptr) return;
  mirrors_.emplace_back(*gpu, out_).upload();
  if (!collective_.in_place) mirrors_.emplace_back(*gpu, in_);
  arguments_.in = mirrors_.back().on_gpu();
  arguments_.out = mirrors_.front().on_gpu();
  arguments_.options.stream = gpu->stream.get();
}

void CheckedCall::prepare(std::uint64_t iteration) {
  for (int index = 0; index < in_blocks_; ++index) {
    input_.write(block(in_, index), pattern_offset(iteration, rank_, index));
  }
  if (!mirrors_.empty()) mirrors_.back().upload();
}

std::uint64_t CheckedCall::check(std::uint64_t iteration) {
  for (const GpuMirror& mirror : mirrors_) mirror.download();
  std::uint64_t wrong = 0;
  const int in_block = collective_.in == Side::kAllBlocks ? rank_ : 0;
  for (int index = 0; index < out_blocks_; ++index) {
    wrong += result_.count_wrong(block(out_, index),
                                 pattern_offset(iteration, source_of(index), in_block));
  }
  if (collective_.in_place) return wrong;
  for (int index = 0; index < in_blocks_; ++index) {
    wrong += input_.count_wrong(block(in_, index), pattern_offset(iteration, rank_, index));
  }
  return wrong;
}

std::span<std::byte> CheckedCall::allocate(int blocks, Memory memory) {
  if (memory == Memory::kShared) return shared_.emplace_back(blocks * block_bytes_);
  return private_.emplace_back(blocks * block_bytes_);
}

std::span<std::byte> CheckedCall::block(std::span<std::byte> buffer, int index) const {
  return buffer.subspan(index * block_bytes_, block_bytes_);
}

int CheckedCall::source_of(int out_block) const {
  if (collective_.out == Side::kAllBlocks) return out_block;
  return collective_.root_in ? arguments_.root : (rank_ + ranks_ - 1) % ranks_;
}

std::uint64_t CheckedCall::pattern_offset(std::uint64_t iteration, int rank, int in_block) const {
  // The period is prime, so changing the iteration, the rank or the block changes the offset. A
  // reduction's inputs must share one offset. They differ because each rank has its own pattern.
  constexpr std::uint64_t kPerRank = 1009;
  constexpr std::uint64_t kPerBlock = 2477;
  return iteration + (collective_.reduces ? 0 : kPerRank * rank) + kPerBlock * in_block;
}

}  // namespace huddle::cli
