#include "libclient/group/p2p_stager.h"

#include "kernels/copy.h"
#include "shm/memory/staging_window.h"

namespace huddle::client {
namespace {

using shm::kEagerBytes;

/// A small private buffer gets an eager buffer as soon as it is submitted, if one is free. It then
/// need not wait for the daemon to ask for a staging window.
constexpr std::size_t kEagerBuffers = 64;
constexpr std::size_t kMaxFreeWindows = 2;

}  // namespace

const Buffer& P2pStager::add(P2pRequest& request) {
  if (!request.buffer.staged()) return request.buffer;
  ++requests_;
  if (!request.buffer.device && request.buffer.bytes <= kEagerBytes) take_eager_buffer(request);
  return request.daemon.is_eager ? *request.daemon.bounce : request.buffer;
}

void P2pStager::take_eager_buffer(P2pRequest& request) {
  if (!std::exchange(has_eager_buffers_, true)) {
    try {
      const Buffer all = Buffer::shared(kEagerBuffers * kEagerBytes);
      for (std::size_t i = 0; i < kEagerBuffers; ++i) {
        free_eager_buffers_.push_back(std::make_unique<Buffer>(
            Buffer{all.data + i * kEagerBytes, kEagerBytes, all.allocation}));
      }
    } catch (const StatusError&) {
      // The request will ask for a window instead, and report it if there is no memory for that.
    }
  }
  if (free_eager_buffers_.empty()) return;
  request.daemon.bounce = std::move(free_eager_buffers_.back());
  free_eager_buffers_.pop_back();
  request.daemon.is_eager = true;
  if (request.is_send) {
    kernels::copy(request.daemon.bounce->data, request.buffer.data, request.buffer.bytes);
  }
}

void P2pStager::on_progress(P2pRequest& request) {
  if (!std::exchange(request.daemon.is_queued_for_copy, true)) copying_.push_back(request.id);
}

std::uint64_t P2pStager::take_turn() {
  const std::uint64_t id = copying_.front();
  copying_.pop_front();
  return id;
}

P2pStager::Outcome P2pStager::copy_fragment(P2pRequest& request, Lock& lock) {
  P2pRequest::AtDaemon& state = request.daemon;
  if (!state.bounce && !free_windows_.empty()) {
    state.bounce = std::move(free_windows_.back());
    free_windows_.pop_back();
  } else if (!state.bounce) {
    try {
      state.bounce = std::make_unique<Buffer>(Buffer::shared(shm::FragmentWindow::kBytes));
    } catch (const StatusError& error) {
      // The other rank has begun too, and only a failure of the group can release it.
      context_.queues().request_abort(shm::AbortReason::kOutOfMemory);
      return {.has_ended = true, .error = error};
    }
  }

  const shm::FragmentWindow window(request.buffer.bytes, request.is_send);
  const std::uint32_t limit = window.copy_limit(state.moved);
  if (state.copied < limit) {
    const shm::FragmentWindow::Fragment fragment = window.fragment(state.copied);
    std::byte* own = request.buffer.data + fragment.buffer_offset;
    std::byte* shared = state.bounce->data + fragment.window_offset;
    const auto error = context_.copy_unlocked(lock, [&] {
      copy_for(request, request.buffer, request.is_send ? shared : own,
               request.is_send ? own : shared, fragment.bytes);
    });
    // The failed copy has aborted the group, and the request will end when the group does.
    if (error) return {};
    ++state.copied;
  }
  if (state.is_done && state.copied == window.fragments()) return {.has_ended = true};

  state.is_queued_for_copy = state.copied < limit;
  if (state.is_queued_for_copy) copying_.push_back(request.id);
  const std::uint32_t ready = window.move_limit(state.copied);
  if (state.is_eager || ready <= state.announced) return {};
  return {.ready = shm::P2pSubmit{.kind = shm::P2pSubmit::Kind::kReady,
                                  .fragments = state.announced = ready,
                                  .id = request.id,
                                  .buffer = context_.refer_to(*state.bounce)}};
}

void P2pStager::release(P2pRequest& request) {
  requests_ -= request.buffer.staged() ? 1 : 0;
  P2pRequest::AtDaemon state = std::exchange(request.daemon, {});
  if (!state.bounce) return;
  if (!context_.errors().are_buffers_released()) {
    quarantine(state.bounce->allocation);
  } else if (state.is_eager) {
    free_eager_buffers_.push_back(std::move(state.bounce));
  } else if (free_windows_.size() < kMaxFreeWindows) {
    free_windows_.push_back(std::move(state.bounce));
  }
}

}  // namespace huddle::client
