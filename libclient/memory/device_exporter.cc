#include "libclient/memory/device_exporter.h"

namespace huddle::client {

ExportState DeviceExporter::ensure_exported(std::uint64_t id, const shm::Export& what) {
  const std::lock_guard lock(mutex_);
  const auto [place, is_new] = states_.try_emplace(id, ExportState::kPending);
  if (is_new) unsent_.emplace_back(shm::AddExport{id, what});
  if (place->second == ExportState::kPending) exchange_messages();
  return place->second;
}

void DeviceExporter::drop(std::uint64_t id) {
  const std::lock_guard lock(mutex_);
  if (states_.erase(id) == 0) return;
  unsent_.emplace_back(shm::DropExport{id});
  exchange_messages();
}

void DeviceExporter::drop_all() {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, state] : std::exchange(states_, {})) {
    unsent_.emplace_back(shm::DropExport{id});
  }
}

bool DeviceExporter::flush(Time deadline) {
  Backoff backoff;
  do {
    const std::lock_guard lock(mutex_);
    if (unanswered_ == 0 && unsent_.empty()) return true;
    exchange_messages();
    if (unanswered_ == 0 || daemon_->closed()) return true;
  } while (backoff.pause(deadline));
  return false;
}

void DeviceExporter::exchange_messages() {
  while (const auto answer = daemon_->take_export_answer()) {
    --unanswered_;
    if (const auto found = states_.find(answer->id); found != states_.end()) {
      found->second = answer->is_open ? ExportState::kOpen : ExportState::kRefused;
    }
  }
  for (; !unsent_.empty() && unanswered_ < shm::kMaxUnansweredExports; unsent_.pop_front()) {
    daemon_->send(unsent_.front());
    ++unanswered_;
  }
}

}  // namespace huddle::client
