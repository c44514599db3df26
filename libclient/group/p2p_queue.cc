#include "libclient/group/p2p_queue.h"

#include <set>

#include "kernels/copy.h"

namespace huddle::client {
namespace {

using shm::kFragmentBytes;
using shm::kWindow;
using shm::P2pEvent;
using shm::P2pSubmit;

/// A small private buffer takes a cell at once, if one is free, and so needs no turn.
constexpr std::size_t kCellBytes = 16 << 10;
constexpr std::size_t kCells = 64;
constexpr std::size_t kMostFreeWindows = 2;

}  // namespace

std::string Parcel::title() const {
  if (is_send) return concat("send to rank ", peer);
  return peer == shm::kAnySource ? "recv from any rank" : concat("recv from rank ", peer);
}

void P2pQueue::add(const std::shared_ptr<Parcel>& added) {
  Parcel& parcel = *added;
  if (pending_.size() == shm::kMaxP2pRequests) {
    throw station_.explain(
        parcel, StatusError(HUDDLE_ERROR_QUOTA,
                            concat("rank ", station_.rank, " already has ", shm::kMaxP2pRequests,
                                   " sends and receives pending, which is the limit"),
                            station_.rank));
  }
  if (station_.failure()) return station_.finish(parcel, station_.failure());

  try {
    station_.gpus.mark(parcel, parcel.buffer, {});
  } catch (const StatusError& mistake) {
    parcel.reject(mistake, station_.rank);
    throw station_.explain(parcel, *parcel.rejection);
  }
  if (parcel.buffer.staged() && !parcel.buffer.device && parcel.buffer.bytes <= kCellBytes) {
    take_cell(parcel);
  }
  parcel.id = ++last_id_;
  pending_.emplace(parcel.id, added);
  if (parcel.mark == nullptr && held_.empty()) return enqueue(parcel);
  held_.push_back(&parcel);
}

void P2pQueue::admit_held() {
  // Only the order of those with one direction and one tag decides what matches what.
  std::set<std::pair<bool, std::int64_t>> blocked;
  for (auto it = held_.begin(); it != held_.end();) {
    Parcel& parcel = **it;
    try {
      if (blocked.contains({parcel.is_send, parcel.tag}) ||
          !station_.admit(parcel, {&parcel.buffer})) {
        blocked.emplace(parcel.is_send, parcel.tag);
        ++it;
        continue;
      }
    } catch (const StatusError&) {
      // Otherwise the next send would be taken for this one.
      return station_.abort_reason(shm::AbortReason::kGpuFailed);
    }
    it = held_.erase(it);
    enqueue(parcel);
  }
}

void P2pQueue::enqueue(Parcel& parcel) {
  parcel.is_admitted = true;
  parcel.deadline = deadline_after(Clock::now(), parcel.timeout_ms);
  private_parcels_ += parcel.buffer.staged() ? 1 : 0;
  commands_.push_back({.kind = parcel.is_send ? P2pSubmit::Kind::kSend : P2pSubmit::Kind::kReceive,
                       .id = parcel.id,
                       .buffer = station_.refer_to(parcel.has_cell ? parcel.bounce : parcel.buffer),
                       .peer = parcel.peer,
                       .dtype = parcel.dtype,
                       .count = parcel.count,
                       .tag = parcel.tag,
                       .timeout_ms = parcel.timeout_ms,
                       .event = parcel.event,
                       .fallback = parcel.fallback});
}

void P2pQueue::take_cell(Parcel& parcel) {
  if (!has_made_cells_) {
    const Buffer all = Buffer::shared(kCells * kCellBytes);
    for (std::size_t i = 0; i < kCells; ++i) {
      free_cells_.push_back({all.data + i * kCellBytes, kCellBytes, all.allocation});
    }
    has_made_cells_ = true;
  }
  if (free_cells_.empty()) return;
  parcel.bounce = std::move(free_cells_.back());
  free_cells_.pop_back();
  parcel.has_cell = true;
  if (parcel.is_send) kernels::copy(parcel.bounce.data, parcel.buffer.data, parcel.buffer.bytes);
}

bool P2pQueue::step(Lock& lock) {
  if (pending_.empty()) return false;
  const bool failed = station_.failure().has_value();
  bool worked = read_notices();

  if (!copying_.empty()) {
    const auto found = pending_.find(copying_.front());
    copying_.pop_front();
    if (found != pending_.end()) copy_some(*found->second, lock);
    worked = true;
  }
  if (failed) return worked || fail_pending();
  return post() || worked;
}

bool P2pQueue::post() {
  if (!held_.empty() && !station_.failure()) admit_held();
  const std::size_t before = commands_.size();
  while (!commands_.empty() && !station_.failure() &&
         station_.seat.commands.push(commands_written_, commands_.front())) {
    commands_.pop_front();
  }
  if (commands_.size() != before) station_.ring();
  return commands_.size() != before;
}

bool P2pQueue::read_notices() {
  const std::uint64_t before = notices_read_;
  while (const auto notice = station_.seat.notices.pop(notices_read_)) {
    const auto found = pending_.find(notice->id);
    if (found == pending_.end() || !found->second->is_admitted) continue;
    Parcel& parcel = *found->second;
    if (notice->kind == P2pEvent::Kind::kPeerLeft) {
      finish(parcel,
             notice->peer == shm::kAnySource
                 ? StatusError(HUDDLE_ERROR_RANK_LOST, "every other rank has left the group")
                 : station_.roster.blame({shm::Rank{notice->peer}}, HUDDLE_ERROR_RANK_LOST,
                                         "has left the group"));
      continue;
    }
    parcel.moved = notice->fragments;
    parcel.delivered = notice->kind == P2pEvent::Kind::kDone;
    if (!parcel.is_send) parcel.peer = notice->peer;
    if (parcel.delivered && (parcel.is_send || !parcel.buffer.staged())) {
      finish(parcel, std::nullopt);
    } else if (!std::exchange(parcel.queued, true)) {
      copying_.push_back(parcel.id);
    }
  }
  // The daemon may have more that did not fit.
  if (notices_read_ != before && !pending_.empty()) station_.ring();
  return notices_read_ != before;
}

void P2pQueue::copy_some(Parcel& parcel, Lock& lock) {
  if (parcel.bounce.bytes == 0 && !free_windows_.empty()) {
    parcel.bounce = std::move(free_windows_.back());
    free_windows_.pop_back();
  } else if (parcel.bounce.bytes == 0) {
    try {
      parcel.bounce = Buffer::shared(kWindow * kFragmentBytes);
    } catch (const StatusError& error) {
      // The other rank has begun too, and only a failure of the group can release it.
      station_.abort_reason(shm::AbortReason::kOutOfMemory);
      return finish(parcel, error);
    }
  }

  const std::size_t bytes = parcel.buffer.bytes;
  const auto pieces = static_cast<std::uint32_t>((bytes + kFragmentBytes - 1) / kFragmentBytes);
  const std::uint32_t limit = std::min(pieces, parcel.moved + (parcel.is_send ? kWindow : 0));
  if (parcel.copied < limit) {
    const std::size_t offset = parcel.copied * kFragmentBytes;
    std::byte* own = parcel.buffer.data + offset;
    std::byte* shared = parcel.bounce.data + parcel.copied % kWindow * kFragmentBytes;
    const auto error = station_.copy_unlocked(lock, [&] {
      copy_for(parcel, parcel.buffer, parcel.is_send ? shared : own, parcel.is_send ? own : shared,
               std::min(kFragmentBytes, bytes - offset));
    });
    // It ends with the group, which this has failed.
    if (error) return;
    ++parcel.copied;
  }
  if (parcel.delivered && parcel.copied == pieces) return finish(parcel, std::nullopt);

  const std::uint32_t ready = std::min(pieces, parcel.copied + (parcel.is_send ? 0 : kWindow));
  if (!parcel.has_cell && ready > parcel.announced) {
    commands_.push_back({.kind = P2pSubmit::Kind::kReady,
                         .pieces = parcel.announced = ready,
                         .id = parcel.id,
                         .buffer = station_.refer_to(parcel.bounce)});
  }
  parcel.queued = parcel.copied < limit;
  if (parcel.queued) copying_.push_back(parcel.id);
}

void P2pQueue::finish(Parcel& parcel, const std::optional<StatusError>& error) {
  const auto owner = pending_.extract(parcel.id);
  private_parcels_ -= parcel.is_admitted && parcel.buffer.staged() ? 1 : 0;
  if (!station_.is_released()) {
    quarantine(parcel.bounce.allocation);
  } else if (parcel.has_cell) {
    free_cells_.push_back(std::move(parcel.bounce));
  } else if (parcel.bounce.bytes != 0 && free_windows_.size() < kMostFreeWindows) {
    free_windows_.push_back(std::move(parcel.bounce));
  }
  parcel.buffer = parcel.bounce = {};
  if (!error && parcel.sender != nullptr) *parcel.sender = parcel.peer;
  station_.finish(parcel, error);
}

bool P2pQueue::fail_pending() {
  commands_.clear();
  held_.clear();
  const bool any = !pending_.empty();
  while (!pending_.empty()) {
    Parcel& parcel = *pending_.begin()->second;
    finish(parcel, parcel.is_admitted
                       ? station_.unless_unconfirmed(*station_.failure(), {&parcel.buffer})
                       : *station_.failure());
  }
  return any;
}

const Operation* P2pQueue::most_urgent() const {
  const Operation* urgent = nullptr;
  for (const auto& [id, parcel] : pending_) {
    if (urgent == nullptr || parcel->deadline < urgent->deadline) urgent = parcel.get();
  }
  return urgent;
}

}  // namespace huddle::client
