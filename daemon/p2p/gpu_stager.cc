#include "daemon/p2p/gpu_stager.h"

#include "daemon/p2p/rank_requests.h"
#include "shm/memory/staging_window.h"

namespace huddle::daemon {

bool GpuStager::advance(P2pRequest& request) {
  if (!may_touch_buffer()) return false;
  if (!window_) {
    window_ = gpu_.pin(shm::FragmentWindow::kBytes);
    request.memory = {{window_.memory->host, window_.memory->bytes}, window_.memory};
  }
  bool worked = false;
  for (; !copies_.empty() && *copies_.front(); copies_.pop_front()) {
    ++copied_;
    worked = true;
  }

  const bool is_send = request.is_send();
  const shm::FragmentWindow window(request.bytes, is_send);
  const std::uint32_t limit = window.copy_limit(request.moved);
  for (auto next = static_cast<std::uint32_t>(copied_ + copies_.size()); next < limit; ++next) {
    const shm::FragmentWindow::Fragment fragment = window.fragment(next);
    const GpuPointer device = buffer_ + fragment.buffer_offset;
    const GpuPointer host = window_ + fragment.window_offset;
    copies_.push_back(
        gpu_.run({{is_send ? device : host}, {is_send ? host : device}, fragment.bytes}));
    worked = true;
  }
  const std::uint32_t ready = window.move_limit(copied_);
  return std::exchange(request.ready, ready) != ready || worked;
}

bool GpuStager::is_copied_out(const P2pRequest& request) const {
  return copied_ == request.fragments;
}

bool GpuStager::copy_directly(P2pRequest& receive, P2pRequest& send) {
  for (P2pRequest* request : {&receive, &send}) {
    request->ready = request->stager->may_touch_buffer() ? request->fragments : 0;
  }
  if (receive.ready == 0 || send.ready == 0) return false;
  if (copies_.empty()) {
    copies_.push_back(gpu_.run({{send.stager->buffer_}, {buffer_}, receive.bytes}));
    return true;
  }
  if (!*copies_.front()) return false;
  copied_ = receive.moved = send.moved = receive.fragments;
  return true;
}

}  // namespace huddle::daemon
