#include "libclient/call/sparse.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "kernels/types.h"
#include "libclient/call/arguments.h"
#include "libclient/call/copier.h"
#include "libclient/process/options.h"

namespace huddle::client {
namespace {

using MallocPointer = std::unique_ptr<void, decltype([](void* memory) { std::free(memory); })>;

/// Asks for huge pages if the memory is large, because page faults would otherwise take longer than
/// filling it does.
MallocPointer allocate_values(std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  const std::size_t alignment = bytes < 2 * kHugePage ? kCacheLine : kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, alignment, std::max<std::size_t>(bytes, 1)) != 0)
    throw std::bad_alloc();
  if (alignment == kHugePage) madvise(memory, bytes - bytes % kHugePage, MADV_HUGEPAGE);
  return MallocPointer(memory);
}

/// The C struct, and the memory that it points to.
struct SparseOutput final : huddle_sparse_tensor {
  std::vector<std::int64_t> own_sizes;
  std::unique_ptr<std::int64_t[]> own_indices;
  MallocPointer own_values;
};

/// The product of `sizes`. Rejects the call if that is above `limit`.
std::uint64_t product(std::span<const std::int64_t> sizes, std::uint64_t limit, const char* what) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) return 0;
  std::uint64_t all = 1;
  for (const std::int64_t size : sizes) {
    if (__builtin_mul_overflow(all, size, &all) || all > limit) {
      reject(what, " sizes whose product is more than ", limit);
    }
  }
  return all;
}

/// Checks the indices, and returns the entries' keys in shared memory.
Buffer keys_of(const std::int64_t* indices, std::size_t entries,
               std::span<const std::int64_t> sizes) {
  Buffer buffer = Buffer::shared(entries * sizeof(std::uint64_t));
  auto* keys = reinterpret_cast<std::uint64_t*>(buffer.data);
  std::fill_n(keys, entries, 0);
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    for (std::size_t entry = 0; entry < entries; ++entry) {
      const std::int64_t index = indices[dim * entries + entry];
      if (index < 0 || index >= sizes[dim]) {
        reject("the index ", index, " for entry ", entry, " in dimension ", dim, ", whose size is ",
               sizes[dim]);
      }
      keys[entry] =
          keys[entry] * static_cast<std::uint64_t>(sizes[dim]) + static_cast<std::uint64_t>(index);
    }
  }
  return buffer;
}

/// Turns the daemon's result, which is all of the keys followed by all of the rows, into a tensor.
std::unique_ptr<SparseOutput> unpack(const shm::Mapping& segment, std::uint64_t entries,
                                     const std::vector<std::int64_t>& sizes,
                                     std::size_t sparse_dims, std::size_t row_bytes) {
  if (entries > segment.size() / (sizeof(std::uint64_t) + row_bytes)) {
    throw StatusError(HUDDLE_ERROR_SYSTEM, "the daemon's result is cut short");
  }
  auto result = std::make_unique<SparseOutput>();
  result->own_sizes = sizes;
  result->own_indices.reset(new std::int64_t[sparse_dims * entries]);
  result->own_values = allocate_values(row_bytes * entries);

  const auto* keys = reinterpret_cast<const std::uint64_t*>(segment.data());
  for (std::size_t entry = 0; entry < entries && sparse_dims != 0; ++entry) {
    std::uint64_t key = keys[entry];
    for (std::size_t dim = sparse_dims - 1; dim > 0; --dim) {
      const auto size = static_cast<std::uint64_t>(std::max<std::int64_t>(sizes[dim], 1));
      result->own_indices[dim * entries + entry] = static_cast<std::int64_t>(key % size);
      key /= size;
    }
    result->own_indices[entry] = static_cast<std::int64_t>(key);
  }
  std::memcpy(result->own_values.get(), keys + entries, row_bytes * entries);

  static_cast<huddle_sparse_tensor&>(*result) = {
      sizeof(huddle_sparse_tensor), sparse_dims, sizes.size() - sparse_dims,
      result->own_sizes.data(),     entries,     result->own_indices.get(),
      result->own_values.get()};
  return result;
}

}  // namespace

void describe_sparse(CollectiveCall& call, const huddle_sparse_tensor* given,
                     huddle_sparse_tensor** out) {
  if (given == nullptr || out == nullptr) reject("NULL as a sparse input or output");
  if (call.signature.op != HUDDLE_SUM && call.signature.op != HUDDLE_AVG) {
    reject("op ", kernels::name(call.signature.op), ", but sparse tensors take only sum and avg");
  }
  const auto in = read_options<huddle_sparse_tensor>(given, {}, "huddle_sparse_tensor");
  if (in.sparse_dims > shm::kMaxSparseDims ||
      in.dense_dims > shm::kMaxSparseDims - in.sparse_dims) {
    reject(in.sparse_dims, " sparse and ", in.dense_dims, " dense dimensions, but the limit is ",
           shm::kMaxSparseDims, " in all");
  }
  const std::size_t dims = in.sparse_dims + in.dense_dims;
  if (in.sizes == nullptr && dims != 0) reject("NULL as its sizes");
  const std::vector<std::int64_t> sizes(in.sizes, in.sizes + dims);
  call.list = {in.sparse_dims};
  for (const std::int64_t size : sizes) {
    if (size < 0) reject("the size ", size);
    call.list.push_back(static_cast<std::uint64_t>(size));
  }

  const std::size_t width = width_of(call.signature.dtype);
  product(std::span(sizes).first(in.sparse_dims), UINT64_MAX, "sparse");
  call.signature.count =
      product(std::span(sizes).subspan(in.sparse_dims), shm::kMaxBufferBytes / width, "dense");
  call.signature.list_size = static_cast<std::uint32_t>(call.list.size());
  call.signature.digest = shm::digest_of(call.list);
  const std::size_t row_bytes = call.signature.count * width;
  if (in.entries > shm::kMaxBufferBytes / (sizeof(std::uint64_t) + row_bytes)) {
    reject(in.entries, " entries, which are more than memory can hold");
  }
  call.sparse_entries = in.entries;

  // The values take the place of the output, as they do in shm::SubmissionEntry. That also makes
  // the call wait for any earlier one that uses them.
  call.in = Buffer::of(in.indices, in.entries * in.sparse_dims * sizeof(std::int64_t), "indices");
  call.out = Buffer::of(in.values, in.entries * row_bytes, "values");
  for (Buffer* buffer : {&call.in, &call.out}) {
    if (buffer->device) buffer->force_staging();
  }
  call.prepare = [sizes, in](CollectiveCall& ready, SharedCopier& copier) {
    if (ready.in.device) ready.in = copier.shared_copy(ready, ready.in);
    ready.in = keys_of(reinterpret_cast<const std::int64_t*>(ready.in.data), in.entries,
                       std::span(sizes).first(in.sparse_dims));
    if (ready.out.staged()) ready.out = copier.shared_copy(ready, ready.out);
  };
  call.deliver = [sizes, sparse_dims = in.sparse_dims, row_bytes, out](const shm::Mapping& segment,
                                                                       std::uint64_t entries) {
    *out = unpack(segment, entries, sizes, sparse_dims, row_bytes).release();
  };
}

void free_sparse(huddle_sparse_tensor* result) { delete static_cast<SparseOutput*>(result); }

}  // namespace huddle::client
