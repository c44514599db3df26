#include "libclient/group/call_cache.h"

#include <algorithm>
#include <bit>

namespace huddle::client {
namespace {

bool has_counts_of(const QueuedCall& call, const CallArgs& args, std::size_t ranks) {
  const auto holds = [&](const std::size_t* counts, const std::uint64_t* known) {
    bool is_equal = counts != nullptr;
    for (std::size_t i = 0; is_equal && i < ranks; ++i) is_equal = counts[i] == known[i];
    return is_equal;
  };
  return holds(args.counts, call.list.data()) &&
         (call.list.size() == ranks || holds(args.out_counts, call.list.data() + ranks));
}

}  // namespace

std::optional<CallCache::Key> CallCache::key_of(const CallArgs& args) {
  const Arguments& given = args.arguments;
  Key key{given.collective, given.dtype, given.op, given.root, args.count, args.is_uneven};
  if (given.options == nullptr) return key;
  if (!are_plain(given.options)) return std::nullopt;
  key.timeout_ms = given.options->timeout_ms;
  key.scale_bits = std::bit_cast<std::uint64_t>(given.options->scale);
  key.algorithm = given.options->algorithm;
  key.base = given.options->base;
  key.has_options = true;
  return key;
}

std::shared_ptr<QueuedCall>* CallCache::find(const CallArgs& args, int ranks) noexcept {
  const std::optional<Key> key = key_of(args);
  if (!key) return nullptr;
  if (entries_[last_hit_].key != *key) {
    const auto* entry = std::ranges::find(entries_, *key, &Entry::key);
    if (entry == entries_.end()) return nullptr;
    last_hit_ = static_cast<std::size_t>(entry - entries_.begin());
  }
  Entry& entry = entries_[last_hit_];
  if (!entry.call) return nullptr;
  if (args.is_uneven && !has_counts_of(*entry.call, args, static_cast<std::size_t>(ranks))) {
    return nullptr;
  }
  return rebind(entry, args) ? &entry.call : nullptr;
}

bool CallCache::rebind(Entry& entry, const CallArgs& args) {
  QueuedCall& call = *entry.call;
  if (call.in.bytes + call.out.bytes == 0) return true;
  call.in.data = static_cast<std::byte*>(const_cast<void*>(args.in));
  call.out.data = static_cast<std::byte*>(args.out);
  const bool is_in_place =
      args.in == args.out && call.shape.subslots == 1 && call.in.bytes == call.out.bytes;
  call.keeps_output = is_in_place && call.signature.collective == shm::Collective::kBroadcast;
  const std::uint64_t epoch = CheckedRange::epoch();
  return entry.in.is_host_memory(args.in, call.in.bytes, epoch) &&
         (is_in_place || (entry.out.is_host_memory(args.out, call.out.bytes, epoch) &&
                          !call.in.overlaps(call.out)));
}

std::shared_ptr<QueuedCall> CallCache::take(std::shared_ptr<QueuedCall>& cached) noexcept {
  for (Buffer* buffer : {&cached->in, &cached->out}) {
    try {
      if (buffer->bytes != 0) buffer->allocation = find_allocation(buffer->data, buffer->bytes, "");
    } catch (const std::exception&) {
      // Another thread has just freed it. The other ranks may have seen the call, so it must go on.
    }
  }
  return std::move(cached);
}

void CallCache::insert(const Key& key, std::shared_ptr<QueuedCall> call) {
  if (call->adopted || !call->schedule || !LaneSchedule::is_small(*call)) return;
  call->rewind();
  auto* entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) entry = &entries_[next_victim_++ % entries_.size()];
  entry->key = key;
  entry->call = std::move(call);
}

}  // namespace huddle::client
