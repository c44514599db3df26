#include "daemon/net/fabric/registrations.h"

#include <algorithm>

#include "daemon/net/frame.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

/// Locking this much holds up the event loop for well under a millisecond.
constexpr std::size_t kPieceBytes = 4 << 20;
constexpr std::size_t kMaxPieces = 16'384;
/// Locked pages cannot be given back to the system, even once their owner has freed them.
constexpr auto kSweepInterval = 1s;
constexpr auto kLongestUnused = 30s;

}  // namespace

Registrations::Registrations(EventLoop& loop, fid_domain& domain, std::size_t budget)
    : domain_(domain), budget_(budget), next_sweep_(loop, [this] { sweep(); }) {}

Registrations::Handle Registrations::make(std::span<std::byte> bytes) {
  const auto attempt = [&](fid_mr** made) {
    return fi_mr_reg(&domain_, bytes.data(), bytes.size(), FI_SEND | FI_RECV, 0, ++last_key_, 0,
                     made, nullptr);
  };
  return open_fid<fid_mr>("register memory, for which `ulimit -l` may be too low",
                          [&](fid_mr** made) {
                            if (attempt(made) == 0) return 0;
                            drop_if([](const Entry& it) { return it.handle.use_count() == 1; });
                            return attempt(made);
                          });
}

Registrations::Handle Registrations::find(const Payload& payload) {
  const Region& region = payload.region;
  // Pieces overlap by a frame, so that each frame lies within one.
  const auto offset = static_cast<std::size_t>(payload.bytes.data() - region.bytes.data());
  std::span<std::byte> piece = region.bytes.subspan(offset / kPieceBytes * kPieceBytes);
  piece = piece.first(std::min(piece.size(), kPieceBytes + kMaxFrameBytes));

  if (const auto found = entries_.find(piece.data()); found != entries_.end()) {
    Entry& entry = found->second;
    if (entry.size >= piece.size() && entry.generation == region.generation &&
        !entry.owner.owner_before(region.owner) && !region.owner.owner_before(entry.owner)) {
      entry.last_used = Clock::now();
      return entry.handle;
    }
    bytes_ -= entry.size;
    entries_.erase(found);
  }
  if (bytes_ + piece.size() > budget_ || entries_.size() >= kMaxPieces) make_room();
  Handle handle = make(piece);
  entries_[piece.data()] = {piece.size(), region.owner, region.generation, handle, Clock::now()};
  bytes_ += piece.size();
  if (next_sweep_.when() == kNever) next_sweep_.set_after(kSweepInterval);
  return handle;
}

void Registrations::drop_if(const auto& is_unwanted) {
  std::erase_if(entries_, [&](const auto& it) {
    const bool is_dropped = is_unwanted(it.second);
    if (is_dropped) bytes_ -= it.second.size;
    return is_dropped;
  });
}

void Registrations::make_room() {
  std::vector<Time> times;
  times.reserve(entries_.size());
  for (const auto& [start, entry] : entries_) times.push_back(entry.last_used);
  if (times.empty()) return;
  const auto middle = times.begin() + static_cast<std::ptrdiff_t>(times.size() / 2);
  std::ranges::nth_element(times, middle);
  drop_if([&](const Entry& it) { return it.last_used <= *middle && it.handle.use_count() == 1; });
}

void Registrations::sweep() {
  const Time long_ago = Clock::now() - kLongestUnused;
  drop_if([&](const Entry& it) { return it.owner.expired() || it.last_used < long_ago; });
  if (!entries_.empty()) next_sweep_.set_after(kSweepInterval);
}

}  // namespace huddle::daemon
