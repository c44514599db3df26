#include "daemon/net/link/posted_receives.h"

namespace huddle::daemon {

void PostedReceives::post(Receive receive) {
  const FrameHeader header = receive.header;
  auto posted = std::make_shared<PostedReceive>(std::move(receive), completions_);
  const std::lock_guard lock(mutex_);
  receives_.try_emplace(header, std::move(posted));
}

void PostedReceives::cancel(const Waiter& waiter) {
  const std::lock_guard lock(mutex_);
  std::erase_if(receives_, [&](const auto& entry) {
    PostedReceive& posted = *entry.second;
    if (posted.state_.receive.waiter.get() == &waiter) posted.is_revoked_ = true;
    return posted.is_revoked();
  });
}

bool PostedReceives::has(const FrameHeader& header) {
  const std::lock_guard lock(mutex_);
  return receives_.contains(header);
}

std::shared_ptr<PostedReceive> PostedReceives::claim(const FrameHeader& header) {
  const std::lock_guard lock(mutex_);
  const auto found = receives_.find(header);
  if (found == receives_.end() || std::exchange(found->second->is_claimed_, true)) return nullptr;
  return found->second;
}

void PostedReceives::finish(PostedReceive& posted) {
  const Receive& receive = posted.state_.receive;
  {
    const std::lock_guard lock(mutex_);
    if (posted.is_revoked()) return;
    receives_.erase(receive.header);
    posted.state_.has_arrived = true;
    if (!receive.then || !receive.waiter->are_buffers_intact()) return;
  }
  receive.then();
}

void PostedReceives::release(PostedReceive& posted) {
  const std::lock_guard lock(mutex_);
  posted.is_claimed_ = false;
}

bool PostedReceives::fill(const FrameHeader& header, ScratchPool::Lease& payload) {
  const std::lock_guard lock(mutex_);
  const auto found = receives_.find(header);
  if (found == receives_.end()) return false;
  PostedReceive& posted = *found->second;
  posted.is_revoked_ = true;
  posted.state_.has_arrived = true;
  posted.state_.elsewhere = std::move(payload);
  receives_.erase(found);
  return true;
}

}  // namespace huddle::daemon
