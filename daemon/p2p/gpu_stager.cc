#include "daemon/p2p/gpu_stager.h"

#include <algorithm>

#include "daemon/p2p/rank_requests.h"

namespace huddle::daemon {

using shm::kFragmentBytes;
using shm::kWindow;

bool GpuStager::advance(Parcel& parcel) {
  if (!may_touch_buffer()) return false;
  if (!window_) {
    window_ = gpu_.pin(kWindow * kFragmentBytes);
    parcel.memory = window_.memory->host;
  }
  bool worked = false;
  for (; !copies_.empty() && *copies_.front(); copies_.pop_front()) {
    ++copied_;
    worked = true;
  }

  const bool is_send = parcel.is_send();
  const std::uint32_t limit = std::min(parcel.pieces, parcel.moved + (is_send ? kWindow : 0));
  for (auto piece = static_cast<std::uint32_t>(copied_ + copies_.size()); piece < limit; ++piece) {
    const GpuPlace device = buffer_ + piece * kFragmentBytes;
    const GpuPlace host = window_ + piece % kWindow * kFragmentBytes;
    copies_.push_back(gpu_.run(
        {{is_send ? device : host}, {is_send ? host : device}, parcel.piece(piece).size()}));
    worked = true;
  }
  const std::uint32_t ready = std::min(parcel.pieces, copied_ + (is_send ? 0 : kWindow));
  return std::exchange(parcel.ready, ready) != ready || worked;
}

bool GpuStager::is_unloaded(const Parcel& parcel) const { return copied_ == parcel.pieces; }

bool GpuStager::take_directly(Parcel& receive, Parcel& send) {
  for (Parcel* parcel : {&receive, &send}) {
    parcel->ready = parcel->ferry->may_touch_buffer() ? parcel->pieces : 0;
  }
  if (receive.ready == 0 || send.ready == 0) return false;
  if (copies_.empty()) {
    copies_.push_back(gpu_.run({{send.ferry->buffer_}, {buffer_}, receive.bytes}));
    return true;
  }
  if (!*copies_.front()) return false;
  copied_ = receive.moved = send.moved = receive.pieces;
  return true;
}

}  // namespace huddle::daemon
