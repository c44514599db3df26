#include "daemon/p2p/rank_requests.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::kFragmentBytes;
using shm::P2pEvent;
using shm::P2pSubmit;

}  // namespace

std::span<std::byte> Parcel::piece(std::uint32_t number) const {
  const std::uint64_t place = has_window() ? number % shm::kWindow : number;
  return {memory + place * kFragmentBytes,
          std::min(kFragmentBytes, bytes - number * kFragmentBytes)};
}

bool RankRequests::read(Time now, Parcel*& added) {
  // A rank that takes no notices gets to cause no more.
  if (seating_.occupants[seat_].member == nullptr || notices_.size() > 2 * shm::kMaxP2pRequests) {
    return false;
  }
  const auto command =
      seating_.control_segment.submission_queue(seat_).p2p_submits.pop(commands_read_);
  if (!command) return false;
  if (command->kind == P2pSubmit::Kind::kReady) {
    extend(*command);
  } else {
    added = &add(*command, now);
  }
  return true;
}

Parcel& RankRequests::add(const P2pSubmit& command, Time now) {
  const bool is_receive = command.kind == P2pSubmit::Kind::kReceive;
  const std::size_t width = kernels::element_bytes(command.dtype);
  const bool knows_peer = static_cast<std::size_t>(command.peer) < seating_.roster.ranks.size() ||
                          (is_receive && command.peer == shm::kAnySource);
  if ((!is_receive && command.kind != P2pSubmit::Kind::kSend) || !knows_peer || width == 0 ||
      command.count > shm::kMaxBufferBytes / width || parcels_.contains(command.id) ||
      parcels_.size() == shm::kMaxP2pRequests) {
    throw seating_.blame(seat_, HUDDLE_ERROR_RANK_LOST, "has corrupted its shared memory");
  }

  // A refusal fails the group. Otherwise the next send would be taken for this one.
  Charge charge = seating_.charge_call(seat_);
  Parcel& parcel = parcels_[command.id];
  parcel.charge = std::move(charge);
  parcel.command = command;
  parcel.bytes = command.count * width;
  parcel.pieces = static_cast<std::uint32_t>((parcel.bytes + kFragmentBytes - 1) / kFragmentBytes);
  parcel.stopwatch = Stopwatch(now);
  parcel.deadline = deadline_after(now, command.timeout_ms);
  parcel.peer = command.peer;
  seating_.stats.note(seat_, parcel.deed(), now);
  RankMemory buffer = seating_.resolve(seat_, command.buffer, parcel.bytes);
  parcel.staged = buffer.is_staged() && parcel.bytes != 0;
  parcel.memory = buffer.host;
  parcel.owner = std::move(buffer.owner);
  if (buffer.gpu) {
    parcel.ferry.emplace(seating_.gpu, buffer.gpu, seating_.await_stream(seat_, command.event));
  }
  seating_.count_path(parcel.ferry.has_value(), command.fallback);
  parcel.ready = parcel.has_window() ? 0 : parcel.pieces;
  return parcel;
}

void RankRequests::extend(const P2pSubmit& command) {
  // The parcel may have ended while this was on its way.
  Parcel* parcel = find(command.id);
  if (parcel == nullptr || !parcel->staged) return;
  if (parcel->memory == nullptr) {
    const std::uint64_t window =
        std::min<std::uint64_t>(parcel->bytes, shm::kWindow * kFragmentBytes);
    RankMemory given = seating_.resolve(seat_, command.buffer, window);
    parcel->memory = given.host;
    parcel->owner = std::move(given.owner);
  }
  if (parcel->memory != nullptr) {
    parcel->ready = std::clamp(command.fragments, parcel->ready, parcel->pieces);
  }
}

Parcel* RankRequests::find(std::uint64_t id) {
  const auto found = parcels_.find(id);
  return found == parcels_.end() ? nullptr : &found->second;
}

const Parcel* RankRequests::oldest() const {
  const auto found = std::ranges::min_element(
      parcels_, {}, [](const auto& it) { return it.second.stopwatch.start(); });
  return found == parcels_.end() ? nullptr : &found->second;
}

void RankRequests::record(Parcel& parcel, huddle_status status) {
  shm::TraceEntry entry{parcel.deed()};
  parcel.stopwatch.stop(entry);
  entry.status = status;
  entry.rank = static_cast<std::int32_t>(rank());
  seating_.stats.add(entry);
  seating_.metrics.record(entry);
}

void RankRequests::report(Parcel& parcel) {
  if (!std::exchange(parcel.begun, true)) {
    const auto& ranks = seating_.roster.ranks;
    const bool is_near = ranks[index(shm::Rank{parcel.peer})].node == ranks[index(rank())].node;
    parcel.stopwatch.enter(is_near ? Phase::kCopying : Phase::kNetwork);
  }
  // One notice stands for all before it, so a rank that is not listening costs nothing.
  if (!parcel.staged || parcel.moved == parcel.pieces) return;
  if (!notices_.empty() && notices_.back().id == parcel.command.id) notices_.pop_back();
  notices_.push_back({P2pEvent::Kind::kProgress, parcel.moved, parcel.command.id, parcel.peer});
}

void RankRequests::finish(Parcel& parcel, P2pEvent::Kind how) {
  record(parcel, how == P2pEvent::Kind::kDone ? HUDDLE_OK : HUDDLE_ERROR_RANK_LOST);
  notices_.push_back({how, parcel.moved, parcel.command.id, parcel.peer});
  parcels_.erase(notices_.back().id);
}

bool RankRequests::flush() {
  const std::size_t before = notices_.size();
  auto& queue = seating_.control_segment.submission_queue(seat_).p2p_events;
  while (!notices_.empty() && queue.push(notices_written_, notices_.front())) notices_.pop_front();
  return notices_.size() != before;
}

void RankRequests::abandon(huddle_status status) {
  for (auto& [id, parcel] : parcels_) record(parcel, status);
  parcels_.clear();
}

}  // namespace huddle::daemon
