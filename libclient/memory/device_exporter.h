#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "libclient/connection/connection.h"

namespace huddle::client {

/// The daemon's answer to an export.
enum class ExportState { kPending, kOpen, kRefused };

/// Exports this process's GPU allocations and events to the daemon of one connection, and tracks
/// which of them the daemon has opened. Any thread may use it.
class DeviceExporter {
 public:
  explicit DeviceExporter(std::shared_ptr<Connection> daemon) : daemon_(std::move(daemon)) {}

  /// Sends the export to the daemon unless that has been done, and returns the answer so far. It
  /// never waits for one.
  ExportState ensure_exported(std::uint64_t id, const shm::Export& what);
  /// Asks the daemon to close an export.
  void drop(std::uint64_t id);
  /// The same for all exports. It only queues the requests, so `flush` must follow.
  void drop_all();
  /// Sends what is queued. Returns whether the daemon has answered all of it, or has gone, by the
  /// deadline.
  bool flush(Time deadline);

 private:
  /// Reads the answers that have come, and sends as many requests as may be unanswered at once.
  void exchange_messages();

  const std::shared_ptr<Connection> daemon_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, ExportState> states_;
  std::deque<shm::Request> unsent_;
  std::size_t unanswered_ = 0;
};

}  // namespace huddle::client
