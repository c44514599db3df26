#include "daemon/engine/sparse/entries.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/linux.h"
#include "base/text.h"
#include "kernels/types.h"
#include "shm/collective/slicing.h"
#include "shm/memory/segment.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kKeyBytes = sizeof(std::uint64_t);

struct Item {
  std::uint64_t key;
  const std::byte* row;

  bool operator<(const Item& other) const { return key < other.key; }
};

// The keys are copied before they are sorted, because a rank could change them during the sort.
std::vector<Item> in_order(const std::vector<EntriesView>& parts, std::uint64_t row_bytes) {
  std::vector<Item> items;
  for (const EntriesView& part : parts) {
    const std::size_t before = items.size();
    items.resize(before + part.count);
    const auto added = items.begin() + static_cast<std::ptrdiff_t>(before);
    for (std::size_t i = 0; i < part.count; ++i) {
      std::memcpy(&items[before + i].key, part.keys + i * kKeyBytes, kKeyBytes);
      items[before + i].row = part.rows + i * row_bytes;
    }
    if (!std::is_sorted(added, items.end())) std::stable_sort(added, items.end());
    std::inplace_merge(items.begin(), added, items.end());
  }
  return items;
}

}  // namespace

Entries::Entries(std::uint64_t count, std::uint64_t row_bytes, kernels::Contents contents)
    : count_(count) {
  if (count > shm::kMaxBufferBytes / (kKeyBytes + row_bytes)) {
    throw StatusError(HUDDLE_ERROR_QUOTA, concat(count, " sparse entries do not fit in memory"));
  }
  const std::size_t size = count * (kKeyBytes + row_bytes);
  if (contents == kernels::Contents::kElements) {
    segment_ = shm::create_segment("huddle-sparse", std::max<std::size_t>(size, 1));
    const auto mapping = std::make_shared<shm::Mapping>(segment_);
    bytes_ = {mapping->data(), size};
    owner_ = mapping;
  } else {
    const std::shared_ptr<std::byte[]> memory(new std::byte[size]);
    bytes_ = {memory.get(), size};
    owner_ = memory;
  }
}

std::uint64_t Merge::row_bytes(kernels::Contents contents) const {
  return row * (contents == kernels::Contents::kElements ? kernels::element_bytes(reduction.dtype)
                                                         : kernels::partial_bytes(reduction));
}

Entries Merge::run() const {
  const std::vector<Item> items = in_order(parts, row_bytes(from));
  std::uint64_t distinct = 0;
  for (std::size_t i = 0; i < items.size(); ++i) distinct += i == 0 || items[i - 1] < items[i];

  const std::uint64_t stride = row_bytes(to);
  Entries merged(distinct, stride, to);
  // Faulting the pages in at once takes half as long as doing so one by one.
  if (to == kernels::Contents::kElements) {
    madvise(merged.bytes().data(), merged.bytes().size(), kPopulateWrite);
  }
  std::byte* key = merged.bytes().data();
  std::byte* destination = merged.rows();
  std::vector<const std::byte*> sources;
  for (auto item = items.begin(); item != items.end(); key += kKeyBytes, destination += stride) {
    const std::uint64_t position = item->key;
    std::memcpy(key, &position, kKeyBytes);
    sources.clear();
    for (; item != items.end() && item->key == position; ++item) sources.push_back(item->row);
    kernels::run({reduction, from, to, sources, {}, {&destination, 1}}, 0, row);
  }
  return merged;
}

}  // namespace huddle::daemon
