#include "shm/collective/shape.h"

#include "base/error.h"
#include "base/text.h"

namespace huddle::shm {
namespace {

std::uint64_t pair_hash(std::uint64_t sender, std::uint64_t receiver, std::uint64_t count) {
  // Hashes are summed, so every input bit must reach every output bit.
  const auto mix = [](std::uint64_t x) {
    for (int round = 0; round < 3; ++round) x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
    return x ^ x >> 32;
  };
  return mix(mix((sender << 32 | receiver) + 1) + count);
}

}  // namespace

std::size_t list_size(Collective collective, CountForm form, int ranks) {
  if (collective == Collective::kSparseAllreduce) return 1 + kMaxSparseDims;
  if (form != CountForm::kUneven) return 0;
  return static_cast<std::size_t>(ranks) * (collective == Collective::kAlltoall ? 2 : 1);
}

std::uint64_t digest_of(std::span<const std::uint64_t> list) {
  return fingerprint({reinterpret_cast<const char*>(list.data()), list.size_bytes()});
}

std::uint64_t balance_of(Rank rank, std::span<const std::uint64_t> list) {
  const std::size_t ranks = list.size() / 2;
  std::uint64_t balance = 0;
  for (std::size_t other = 0; other < ranks; ++other) {
    balance += pair_hash(index(rank), other, list[other]) -
               pair_hash(other, index(rank), list[ranks + other]);
  }
  return balance;
}

BufferBlocks::BufferBlocks(std::uint32_t first, std::uint32_t end, std::uint64_t count,
                           std::span<const std::uint64_t> counts, std::uint64_t limit)
    : first_(first), end_(end), longest_(count) {
  const auto refuse = [](std::uint64_t large) {
    throw StatusError(
        HUDDLE_ERROR_ARGUMENT,
        concat("a count of ", large, ", which makes a buffer larger than memory can hold"));
  };
  if (counts.empty()) {
    if (count > limit / (end - first)) refuse(count);
    return;
  }
  // One block needs no table.
  if (end - first == 1) {
    longest_ = counts[first];
    if (longest_ > limit) refuse(longest_);
    return;
  }
  starts_.reserve(end - first + 1);
  starts_.push_back(0);
  for (const std::uint64_t each : counts.subspan(first, end - first)) {
    if (each > limit - starts_.back()) refuse(each);
    starts_.push_back(starts_.back() + each);
    longest_ = std::max(longest_, each);
  }
}

Shape::Shape(const Signature& signature, std::span<const std::uint64_t> list, Rank rank, int ranks,
             std::size_t element_bytes) {
  const Traits& kind = traits(signature.collective);
  if (kind.in == Side::kNone) return;
  width = element_bytes;
  const auto size = static_cast<std::uint32_t>(ranks);
  const auto own = static_cast<std::uint32_t>(rank);
  const auto blocks = [&](Side side, std::span<const std::uint64_t> counts) -> BufferBlocks {
    const std::uint32_t first = side == Side::kOwnBlock ? own : 0;
    return {first, side == Side::kAllBlocks ? size : first + 1, signature.count, counts,
            kMaxBufferBytes / width};
  };

  all = blocks(kind.has_blocks() ? Side::kAllBlocks : Side::kWhole, list);
  subslots = all.end();
  const bool is_root = rank == Rank{signature.root};
  if (is_root || !kind.root_in) in = blocks(kind.in, list);
  if (signature.collective == Collective::kAlltoall) {
    first_out_subslot = size;
    subslots = 2 * size;
    list = list.subspan(list.size() / 2);
  }
  if (is_root || !kind.root_out) out = blocks(kind.out, list);
}

}  // namespace huddle::shm
