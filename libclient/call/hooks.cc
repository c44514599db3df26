#include "libclient/call/hooks.h"

#include <algorithm>
#include <span>
#include <utility>

#include "libclient/call/call.h"
#include "libclient/process/options.h"

namespace huddle::client {
namespace {

thread_local Hooks::Slot* running_slot = nullptr;

}  // namespace

Hooks::Hooks(const huddle_hooks& given)
    : hooks_(read_options<huddle_hooks>(&given, {}, "huddle_hooks")) {
  if (hooks_.start == nullptr || hooks_.finish == nullptr ||
      (hooks_.ranges == nullptr && hooks_.range_count != 0)) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "huddle_enqueue was passed NULL as a hook or as its ranges");
  }
  ranges_.reserve(hooks_.range_count);
  for (const huddle_range& range : std::span(hooks_.ranges, hooks_.range_count)) {
    if (range.bytes == 0) continue;
    ranges_.push_back(
        {static_cast<const std::byte*>(range.data), range.bytes, range.is_written != 0});
  }
  std::ranges::sort(ranges_, {}, &Range::begin);
  const std::byte* used_end = nullptr;
  const std::byte* written_end = nullptr;
  for (Range& range : ranges_) {
    range.used_end = used_end = std::max(used_end, range.begin + range.bytes);
    if (range.is_written) written_end = std::max(written_end, range.begin + range.bytes);
    range.written_end = written_end;
  }
}

Hooks::Slot* Hooks::find_slot(huddle_request** request) {
  return running_slot != nullptr && request == &running_slot->request ? running_slot : nullptr;
}

bool Hooks::conflicts_with(const std::byte* begin, std::size_t bytes, bool is_written) const {
  const auto after = std::ranges::lower_bound(ranges_, begin + bytes, {}, &Range::begin);
  if (bytes == 0 || after == ranges_.begin()) return false;
  const Range& last = *std::prev(after);
  return begin < (is_written ? last.used_end : last.written_end);
}

bool Hooks::conflicts_with(const CollectiveCall& other) const {
  return conflicts_with(other.in.data, other.in.bytes, /*is_written=*/false) ||
         conflicts_with(other.out.data, other.out.bytes, /*is_written=*/true) ||
         (other.hooks && std::ranges::any_of(other.hooks->ranges_, [this](const Range& range) {
            return conflicts_with(range.begin, range.bytes, range.is_written);
          }));
}

void Hooks::start(CollectiveCall& call, int rank, int size) const {
  const std::int64_t default_timeout_ms = call.timeout_ms;
  Slot slot{call, rank, size};
  Slot* const outer = std::exchange(running_slot, &slot);
  if (hooks_.start != nullptr) hooks_.start(hooks_.context, &slot.request);
  running_slot = outer;
  if (call.timeout_ms == 0) call.timeout_ms = default_timeout_ms;
  if (slot.is_filled) return;
  call.reject(StatusError(HUDDLE_ERROR_ARGUMENT, "a start hook that made no collective call"),
              rank);
}

void Hooks::finish(const std::optional<StatusError>& error) const {
  if (hooks_.finish == nullptr) return;
  hooks_.finish(hooks_.context, error ? error->status : HUDDLE_OK, error ? error->culprit : kNobody,
                error ? error->message.c_str() : "");
}

}  // namespace huddle::client
