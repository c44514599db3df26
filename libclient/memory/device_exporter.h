#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "libclient/connection/connection.h"

namespace huddle::client {

enum class ExportState { kPending, kOpen, kRefused };

/// What one connection's daemon has been given of this process's GPU memory and events. Any thread
/// may use it.
class DeviceExporter {
 public:
  explicit DeviceExporter(std::shared_ptr<Connection> daemon) : daemon_(std::move(daemon)) {}

  /// Offers it to the daemon the first time. It never waits.
  ExportState ensure_exported(std::uint64_t id, const shm::Export& what);
  void drop(std::uint64_t id);
  void drop_all();
  /// Whether the daemon has answered all of that by the deadline, or has gone.
  bool flush(Time deadline);

 private:
  void exchange_messages();

  const std::shared_ptr<Connection> daemon_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, ExportState> states_;
  std::deque<shm::Request> unsent_;
  std::size_t unanswered_ = 0;
};

}  // namespace huddle::client
