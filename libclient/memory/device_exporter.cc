#include "libclient/memory/device_exporter.h"

namespace huddle::client {

Exporter::Standing Exporter::standing(std::uint64_t id, const shm::Export& what) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = standings_.try_emplace(id, Standing::kPending);
  if (is_new) unsent_.emplace_back(shm::AddExport{id, what});
  if (place->second == Standing::kPending) converse();
  return place->second;
}

void Exporter::drop(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (standings_.erase(id) == 0) return;
  unsent_.emplace_back(shm::DropExport{id});
  converse();
}

void Exporter::drop_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, standing] : std::exchange(standings_, {})) {
    unsent_.emplace_back(shm::DropExport{id});
  }
}

bool Exporter::settle(Time deadline) {
  Backoff backoff;
  do {
    const std::lock_guard lock(mutex_);
    if (unanswered_ == 0 && unsent_.empty()) return true;
    converse();
    if (unanswered_ == 0 || daemon_->closed()) return true;
  } while (backoff.pause(deadline));
  return false;
}

void Exporter::converse() {
  while (const auto answer = daemon_->take_export_answer()) {
    --unanswered_;
    if (const auto found = standings_.find(answer->id); found != standings_.end()) {
      found->second = answer->is_open ? Standing::kOpen : Standing::kRefused;
    }
  }
  for (; !unsent_.empty() && unanswered_ < shm::kMaxUnansweredExports; unsent_.pop_front()) {
    daemon_->send(unsent_.front());
    ++unanswered_;
  }
}

}  // namespace huddle::client
