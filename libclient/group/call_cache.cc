#include "libclient/group/call_cache.h"

#include <algorithm>
#include <bit>
#include <ctime>

namespace huddle::client {
namespace {

/// It changes every few milliseconds, and is much cheaper to read than the real clock.
std::int64_t coarse_time() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

/// False for a GPU's memory. Throws as Buffer::of does. To ask whether memory is a GPU's costs a
/// tenth of a small call, so the answer for an address holds while it `is_recent`.
bool rebind(Buffer& buffer, const void* data, std::size_t bytes, bool is_recent) {
  const bool is_same = buffer.data == data;
  buffer.data = static_cast<std::byte*>(const_cast<void*>(data));
  buffer.bytes = bytes;
  if (bytes == 0) return true;
  if (data == nullptr) return false;
  buffer.allocation = find_allocation(data, bytes, "");
  return buffer.allocation || (is_same && is_recent) || !find_device_memory(data, bytes, "");
}

bool take_place(Call& call, const CallArgs& order, bool is_recent) {
  const shm::Shape& shape = call.shape;
  const std::size_t out_bytes = shape.out.total() * shape.width;
  if (!rebind(call.in, order.in, shape.in.total() * shape.width, is_recent)) return false;
  const bool is_in_place =
      order.in == order.out && shape.subslots == 1 && call.in.bytes == out_bytes;
  call.keeps_output = is_in_place && call.signature.collective == shm::Collective::kBroadcast;
  if (!is_in_place)
    return rebind(call.out, order.out, out_bytes, is_recent) && !call.in.overlaps(call.out);
  call.out.data = call.in.data;
  call.out.bytes = out_bytes;
  call.out.allocation = call.in.allocation;
  return true;
}

}  // namespace

std::optional<CallCache::Key> CallCache::key_of(const CallArgs& order) {
  static constexpr huddle_call_options kDefaults = HUDDLE_CALL_OPTIONS_INIT;
  const Arguments& given = order.arguments;
  const huddle_call_options* options = given.options != nullptr ? given.options : &kDefaults;
  if (options->struct_size != sizeof *options || options->mistake != nullptr ||
      options->flags != 0) {
    return std::nullopt;
  }
  return Key{given.collective,
             given.dtype,
             given.op,
             given.root,
             order.count,
             options->timeout_ms,
             std::bit_cast<std::uint64_t>(options->scale),
             options->algorithm,
             options->base};
}

std::shared_ptr<Call>* CallCache::find(const CallArgs& order) {
  const std::optional<Key> key = key_of(order);
  if (!key) return nullptr;
  for (Kept& kept : kept_) {
    if (kept.key != *key || !kept.call) continue;
    const std::int64_t tick = coarse_time();
    try {
      if (take_place(*kept.call, order, std::exchange(kept.tick, tick) == tick)) return &kept.call;
    } catch (const StatusError&) {
      // The call will be checked in full, which finds the same and words it.
    }
    kept.call->let_go();
    kept.tick = 0;
    break;
  }
  return nullptr;
}

void CallCache::keep(const CallArgs& order, std::shared_ptr<Call> call) {
  const std::optional<Key> key = key_of(order);
  if (!key || !call->crossing || !call->crossing->fits_one_piece()) return;
  call->rewind();
  auto* place = std::ranges::find(kept_, *key, &Kept::key);
  if (place == kept_.end()) place = &kept_[next_victim_++ % kept_.size()];
  *place = {*key, std::move(call)};
}

}  // namespace huddle::client
