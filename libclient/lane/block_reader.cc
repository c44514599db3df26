#include "libclient/lane/block_reader.h"

#include <numeric>

#include "libclient/lane/output.h"

namespace huddle::client {

std::uint64_t BlockReader::start_in(const CollectiveCall& call, std::size_t from) const {
  const auto rank = static_cast<std::uint32_t>(queues_.local_rank());
  if (traits(call.signature.collective).in != shm::Side::kAllBlocks) return 0;
  if (call.signature.collective != shm::Collective::kAlltoall || call.list.empty()) {
    return call.shape.all.start(rank);
  }
  const std::uint64_t* counts = queues_.segment().list(from, call.number);
  return std::accumulate(counts, counts + rank, std::uint64_t{0});
}

BlockReader::Outcome BlockReader::read_next(const CollectiveCall& call) {
  const shm::BufferBlocks& blocks = call.shape.out;
  const std::uint32_t count = blocks.end() - blocks.first();
  // Each rank begins with another peer, so that they do not all pin the same pages at once.
  const auto next = [&] {
    return static_cast<std::uint32_t>(blocks.first() +
                                      (queues_.local_rank() + 1 + blocks_) % count);
  };
  while (blocks_ < count && blocks.count(next()) == 0) ++blocks_;
  if (blocks_ == count) return Outcome::kDone;
  const std::uint32_t block = next();
  const std::size_t from = traits(call.signature.collective).root_in
                               ? static_cast<std::size_t>(call.signature.root)
                               : block;
  const std::size_t width = call.shape.width;
  const std::size_t left = blocks.count(block) * width - bytes_;
  const std::span to(call.out.span_at(blocks, block, width, 0, 0).data() + bytes_,
                     std::min(left, PeerMemory::kMaxReadBytes));
  const std::size_t offset = start_in(call, from) * width + bytes_;

  if (from == queues_.local_rank()) {
    if (to.data() != call.in.data + offset) write_output(to, call.in.data + offset, call.out.bytes);
  } else {
    const std::uint64_t input = queues_.segment().lane_header(from, call.number).word;
    if (!memory_.can_read(from) ||
        !memory_.read(from, input + offset, to, queues_.completions().collectives_failed)) {
      return Outcome::kUnreadable;
    }
  }
  bytes_ = to.size() == left ? 0 : bytes_ + to.size();
  return to.size() == left && ++blocks_ == count ? Outcome::kDone : Outcome::kMore;
}

}  // namespace huddle::client
