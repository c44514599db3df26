#include "libclient/call/arguments.h"

#include "kernels/types.h"
#include "libclient/call/copier.h"
#include "libclient/process/options.h"

namespace huddle::client {
namespace {

using shm::Collective;

constexpr std::uint64_t kByBlock = HUDDLE_CALL_IN_BY_BLOCK | HUDDLE_CALL_OUT_BY_BLOCK;

void apply_reduction(CollectiveCall& call, huddle_op op, double scale) {
  const huddle_dtype dtype = call.signature.dtype;
  if (kernels::name(op).empty()) reject("the unknown op ", op);
  if (!kernels::is_defined(op, dtype)) {
    reject("op ", kernels::name(op), ", which is not defined for ", kernels::name(dtype));
  }
  if (op == HUDDLE_PREMUL_SUM) {
    if (!kernels::is_valid_scale(scale, dtype)) {
      reject("the scale ", scale, ", but ", kernels::name(dtype), " needs a whole number");
    }
    call.scale = scale;
  }
  call.signature.op = op;
}

void apply_algorithm(CollectiveCall& call, const huddle_call_options& options) {
  shm::AlgorithmChoice& choice = call.signature.choice;
  choice.algorithm = options.algorithm;
  if (shm::name(choice.algorithm).empty()) reject("the unknown algorithm ", choice.algorithm);
  if (choice.algorithm == HUDDLE_ALGORITHM_BCUBE) {
    choice.base = options.base != 0 ? options.base : shm::kDefaultBase;
    if (choice.base < 2 || choice.base > shm::kMaxBase) {
      reject("the base ", choice.base, ", but bcube takes 2 to ", shm::kMaxBase);
    }
  }
  if (!choice.suits(call.signature.collective)) {
    reject("the algorithm ", shm::name(choice.algorithm), ", but ", name(call.signature.collective),
           " takes ", shm::algorithms_of(call.signature.collective));
  }
}

shm::Shape shape_of(const shm::Signature& signature, std::span<const std::uint64_t> list,
                    Caller caller) {
  return {signature, list, shm::Rank{caller.rank}, caller.size, width_of(signature.dtype)};
}

/// Whether overlapping buffers are laid out as an in-place call, which is the only overlap that the
/// algorithms allow for. The smaller buffer must be its own block of the larger.
bool is_in_place(const Buffer& in, const Buffer& out, const shm::Shape& shape) {
  if (shape.first_out_subslot != 0) return false;
  const std::uint32_t block = std::max(shape.in.first(), shape.out.first());
  return in.data + shape.in.start(block) * shape.width ==
         out.data + shape.out.start(block) * shape.width;
}

/// Adds a tensor or a block to a buffer that has parts, which is always staged.
void add_part(Buffer& whole, Buffer part, std::uint64_t count, std::uint64_t start) {
  if (part.bytes != 0 || whole.is_by_block) whole.parts.push_back({part.data, count, start});
  if (part.bytes == 0) return;
  std::byte* end = part.data + part.bytes;
  if (whole.bytes != 0) end = std::max(end, whole.data + whole.bytes);
  whole.data = whole.bytes == 0 ? part.data : std::min(whole.data, part.data);
  whole.bytes = static_cast<std::size_t>(end - whole.data);
  if (part.allocation) whole.staged_allocations.push_back(std::move(part.allocation));
  whole.device = on_one_gpu(whole.device, part.device);
  whole.force_staging();
}

/// The memory of one tensor's input or output, or of one block.
struct Extent {
  const std::byte* begin;
  const std::byte* end;
  std::size_t number;
  bool is_written;
};

/// Rejects the call if memory that it writes overlaps any other extent. `noun` says what they are.
void check_disjoint(std::vector<Extent> extents, const char* noun) {
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
  // Among the extents seen so far, these reach furthest: of all, and of those that are written.
  const Extent* furthest = nullptr;
  const Extent* furthest_written = nullptr;
  for (const Extent& extent : extents) {
    const Extent* other = extent.is_written ? furthest : furthest_written;
    if (other != nullptr && other->end > extent.begin) {
      reject(noun, " ", other->number, " and ", extent.number, ", which overlap");
    }
    if (furthest == nullptr || extent.end > furthest->end) furthest = &extent;
    if (extent.is_written) furthest_written = &extent;
  }
}

/// The input or the output of a call that has either of them by block. It adds each block to
/// `extents`.
Buffer buffer_of_blocks(const CollectiveCall& call, const void* given, bool is_output,
                        std::vector<Extent>& extents) {
  const shm::BufferBlocks& blocks = is_output ? call.shape.out : call.shape.in;
  const shm::Traits& kind = traits(call.signature.collective);
  const std::size_t width = call.shape.width;
  const char* role = is_output ? "an output" : "an input";
  const bool is_by_block =
      (call.by_block & (is_output ? HUDDLE_CALL_OUT_BY_BLOCK : HUDDLE_CALL_IN_BY_BLOCK)) != 0;
  if (is_by_block && (is_output ? kind.out : kind.in) != shm::Side::kAllBlocks) {
    reject(role, " by block, but that of ", kind.name, " has no block for each rank");
  }
  if (blocks.total() == 0) return {};
  if (is_by_block && given == nullptr) reject("NULL as the addresses of ", role);

  Buffer whole =
      is_by_block ? Buffer{.is_by_block = true} : Buffer::of(given, blocks.total() * width, role);
  for (std::uint32_t block = blocks.first(); block < blocks.end(); ++block) {
    const std::size_t bytes = blocks.count(block) * width;
    if (is_by_block) {
      add_part(whole, Buffer::of(static_cast<const void* const*>(given)[block], bytes, role),
               blocks.count(block), 0);
    }
    if (bytes == 0) continue;
    const std::byte* begin = whole.span_at(blocks, block, width, 0, 0).data();
    extents.push_back({begin, begin + bytes, block, is_output});
  }
  return whole;
}

void apply_buffers(CollectiveCall& call, Caller caller, const void* in, void* out) {
  const shm::Shape& shape = call.shape = shape_of(call.signature, call.list, caller);
  if (call.by_block != 0) {
    std::vector<Extent> extents;
    call.in = buffer_of_blocks(call, in, /*is_output=*/false, extents);
    call.out = buffer_of_blocks(call, out, /*is_output=*/true, extents);
    return check_disjoint(std::move(extents), "blocks");
  }
  const std::size_t out_bytes = shape.out.total() * shape.width;
  call.in = Buffer::of(in, shape.in.total() * shape.width, "an input");
  call.out =
      in == out && call.in.bytes == out_bytes ? call.in : Buffer::of(out, out_bytes, "an output");
  call.keeps_output =
      call.signature.collective == Collective::kBroadcast && call.in.data == call.out.data;
  if (!call.in.overlaps(call.out) || is_in_place(call.in, call.out, shape)) return;

  if (!traits(call.signature.collective).has_blocks()) {
    reject("an input and an output that overlap but are not the same");
  }
  call.in.force_staging();
  // Staging is enough here: a slice's input is staged before its output is written, and the two
  // cover the same memory. Any other overlap needs a copy of the whole input.
  if (in == out && call.signature.collective == Collective::kAlltoall && call.list.empty()) return;
  call.prepare = [](CollectiveCall& ready, SharedCopier& copier) {
    ready.in = copier.shared_copy(ready, ready.in);
  };
}

}  // namespace

huddle_call_options apply_options(Operation& operation, const huddle_call_options* given) {
  const auto options =
      read_options<huddle_call_options>(given, HUDDLE_CALL_OPTIONS_INIT, "huddle_call_options");
  operation.timeout_ms = options.timeout_ms;
  operation.stream = options.stream;
  if (options.mistake != nullptr) reject(options.mistake);
  if (const std::uint64_t unknown = options.flags & ~(kByBlock | HUDDLE_CALL_WAIT_FOLLOWS)) {
    reject("the unknown flags ", unknown);
  }
  return options;
}

std::size_t width_of(huddle_dtype dtype) {
  const std::size_t width = kernels::element_bytes(dtype);
  if (width == 0) reject("the unknown dtype ", dtype);
  return width;
}

void describe(CollectiveCall& call, const Arguments& arguments, Caller caller) {
  call.signature.collective = arguments.collective;
  const huddle_call_options options = apply_options(call, arguments.options);
  call.is_awaited = (options.flags & HUDDLE_CALL_WAIT_FOLLOWS) != 0;
  call.by_block = options.flags & kByBlock;
  if (call.by_block != 0 && !traits(arguments.collective).has_blocks()) {
    reject("a buffer by block, but ", name(arguments.collective), " has no blocks");
  }
  apply_algorithm(call, options);
  if (arguments.collective == Collective::kBarrier) return;

  width_of(call.signature.dtype = arguments.dtype);
  const shm::Traits& kind = traits(arguments.collective);
  if (kind.reduces) apply_reduction(call, arguments.op, options.scale);
  if (kind.has_root()) {
    if (arguments.root < 0 || arguments.root >= caller.size) {
      reject("root ", arguments.root, ", but the group has ranks 0 to ", caller.size - 1);
    }
    call.signature.root = arguments.root;
  }
}

void describe_plain(CollectiveCall& call, Caller caller, const void* in, void* out,
                    std::size_t count) {
  call.signature.count = count;
  apply_buffers(call, caller, in, out);
}

void describe_uneven(CollectiveCall& call, Caller caller, const void* in, void* out,
                     const std::size_t* counts, const std::size_t* out_counts) {
  const bool is_alltoall = call.signature.collective == Collective::kAlltoall;
  if (counts == nullptr || (is_alltoall && out_counts == nullptr)) reject("NULL as its counts");
  call.list.assign(counts, counts + caller.size);
  if (is_alltoall) call.list.insert(call.list.end(), out_counts, out_counts + caller.size);
  call.signature.form = shm::CountForm::kUneven;
  call.signature.list_size = static_cast<std::uint32_t>(call.list.size());
  call.signature.digest = is_alltoall ? 0 : shm::digest_of(call.list);
  apply_buffers(call, caller, in, out);
}

void describe_coalesced(CollectiveCall& call, Caller caller, const huddle_tensor* tensors,
                        std::size_t count) {
  if (call.by_block != 0) reject("a buffer by block, which no coalesced form takes");
  if (tensors == nullptr && count != 0) reject("NULL as its ", count, " tensors");
  std::vector<std::uint64_t> counts;
  std::vector<Extent> extents;
  std::uint64_t start = 0;
  for (std::size_t i = 0; i < count; ++i) {
    shm::Signature one = call.signature;
    counts.push_back(one.count = tensors[i].count);
    const shm::Shape shape = shape_of(one, {}, caller);
    Buffer in = Buffer::of(tensors[i].in, shape.in.total() * shape.width, "an input");
    Buffer out = Buffer::of(tensors[i].out, shape.out.total() * shape.width, "an output");
    if (!in.overlaps(out)) {
      if (in.bytes != 0) extents.push_back({in.data, in.data + in.bytes, i, false});
      if (out.bytes != 0) extents.push_back({out.data, out.data + out.bytes, i, true});
    } else if (is_in_place(in, out, shape)) {
      const Buffer& larger = in.bytes > out.bytes ? in : out;
      extents.push_back({larger.data, larger.data + larger.bytes, i, true});
    } else {
      reject("tensor ", i, ", whose input and output overlap but are not in place");
    }
    const bool keeps_output = one.collective == Collective::kBroadcast && in.overlaps(out);
    add_part(call.in, std::move(in), one.count, start);
    add_part(call.out, std::move(out), one.count, start);
    if (keeps_output) call.out.parts.back().keeps_output = true;
    start = std::min(start + one.count, shm::kMaxBufferBytes + 1);
  }
  check_disjoint(std::move(extents), "tensors");
  call.signature.form = shm::CountForm::kCoalesced;
  call.signature.count = start;
  call.signature.digest = shm::digest_of(counts);
  call.shape = shape_of(call.signature, {}, caller);
}

std::shared_ptr<P2pRequest> make_request(const P2pArgs& args, Caller caller) {
  auto request = std::make_shared<P2pRequest>(args);
  try {
    if (args.options != nullptr && (apply_options(*request, args.options).flags & kByBlock) != 0) {
      reject("a buffer by block, but a send or a receive has no blocks");
    }
    const std::size_t width = width_of(args.dtype);
    if ((args.peer < 0 || args.peer >= caller.size) &&
        (args.is_send || args.peer != HUDDLE_ANY_SOURCE)) {
      reject("rank ", args.peer, ", but the group has ranks 0 to ", caller.size - 1);
    }
    const shm::BufferBlocks whole(0, 1, args.count, {}, shm::kMaxBufferBytes / width);
    request->buffer =
        Buffer::of(args.data, whole.total() * width, args.is_send ? "an input" : "an output");
  } catch (const StatusError& mistake) {
    request->reject(mistake, caller.rank);
  }
  return request;
}

}  // namespace huddle::client
