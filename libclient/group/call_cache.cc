#include "libclient/group/call_cache.h"

#include <algorithm>
#include <bit>
#include <ctime>

namespace huddle::client {
namespace {

/// A clock that ticks only every few milliseconds, but is much cheaper to read than the real one.
std::int64_t coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

/// Tells whether a cached call's private buffers were checked in this tick of that clock. It reads
/// the clock only if it is asked, and counts them as checked from then on.
class LastCheck {
 public:
  explicit LastCheck(std::int64_t& checked_at) : checked_at_(checked_at), before_(checked_at) {}

  bool is_recent() { return (checked_at_ = coarse_time()) == before_; }

 private:
  std::int64_t& checked_at_;
  const std::int64_t before_;
};

/// Points `buffer` to new memory. Returns false for null or for GPU memory, and throws as
/// Buffer::of does. Asking whether memory is on a GPU costs a tenth of a small call, so that is
/// skipped for an unchanged address whose last check is recent.
bool rebind(Buffer& buffer, const void* data, std::size_t bytes, LastCheck& last_check) {
  const bool is_same = buffer.data == data;
  buffer.data = static_cast<std::byte*>(const_cast<void*>(data));
  buffer.bytes = bytes;
  if (bytes == 0) return true;
  if (data == nullptr) return false;
  buffer.allocation = find_allocation(data, bytes, "");
  return buffer.allocation || (last_check.is_recent() && is_same) ||
         !find_device_memory(data, bytes, "");
}

/// Points a cached call to the buffers of `args`. Returns false if they need the full checks.
bool rebind_buffers(QueuedCall& call, const CallArgs& args, LastCheck last_check) {
  const shm::Shape& shape = call.shape;
  const std::size_t out_bytes = shape.out.total() * shape.width;
  if (!rebind(call.in, args.in, shape.in.total() * shape.width, last_check)) return false;
  const bool is_in_place = args.in == args.out && shape.subslots == 1 && call.in.bytes == out_bytes;
  call.keeps_output = is_in_place && call.signature.collective == shm::Collective::kBroadcast;
  if (!is_in_place)
    return rebind(call.out, args.out, out_bytes, last_check) && !call.in.overlaps(call.out);
  call.out.data = call.in.data;
  call.out.bytes = out_bytes;
  call.out.allocation = call.in.allocation;
  return true;
}

bool has_counts_of(const QueuedCall& call, const CallArgs& args, std::size_t ranks) {
  const auto holds = [&](const std::size_t* counts, std::size_t from) {
    return counts != nullptr && std::equal(counts, counts + ranks, call.list.data() + from);
  };
  return holds(args.counts, 0) && (call.list.size() == ranks || holds(args.out_counts, ranks));
}

}  // namespace

std::optional<CallCache::Key> CallCache::key_of(const CallArgs& args) {
  static constexpr huddle_call_options kDefaults = HUDDLE_CALL_OPTIONS_INIT;
  const Arguments& given = args.arguments;
  const huddle_call_options* options = given.options != nullptr ? given.options : &kDefaults;
  if (options->struct_size != sizeof *options || options->mistake != nullptr ||
      (options->flags & ~std::uint64_t{HUDDLE_CALL_WAIT_FOLLOWS}) != 0) {
    return std::nullopt;
  }
  return Key{given.collective,
             given.dtype,
             given.op,
             given.root,
             args.count,
             options->timeout_ms,
             std::bit_cast<std::uint64_t>(options->scale),
             options->algorithm,
             options->base,
             args.is_uneven};
}

std::shared_ptr<QueuedCall>* CallCache::find(const CallArgs& args, int ranks) {
  const std::optional<Key> key = key_of(args);
  if (!key) return nullptr;
  for (Entry& entry : entries_) {
    if (entry.key != *key || !entry.call) continue;
    if (args.is_uneven && !has_counts_of(*entry.call, args, static_cast<std::size_t>(ranks))) break;
    try {
      if (rebind_buffers(*entry.call, args, LastCheck(entry.checked_at))) return &entry.call;
    } catch (const StatusError&) {
      // The call will now be checked in full, which finds the same error and reports it properly.
    }
    entry.call->release_buffers();
    entry.checked_at = 0;
    break;
  }
  return nullptr;
}

void CallCache::insert(const Key& key, std::shared_ptr<QueuedCall> call) {
  if (call->adopted || !call->schedule || !LaneSchedule::always_suits(*call)) return;
  call->rewind();
  auto* entry = std::ranges::find(entries_, key, &Entry::key);
  if (entry == entries_.end()) entry = &entries_[next_victim_++ % entries_.size()];
  *entry = {key, std::move(call)};
}

}  // namespace huddle::client
