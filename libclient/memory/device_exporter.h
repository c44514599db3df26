#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "libclient/connection/connection.h"

namespace huddle::client {

/// What one connection's daemon has been given of this process's GPU memory and events. Any thread
/// may use it.
class Exporter {
 public:
  enum class Standing { kPending, kOpen, kRefused };

  explicit Exporter(std::shared_ptr<Connection> daemon) : daemon_(std::move(daemon)) {}

  /// Offers it to the daemon the first time. It never waits.
  Standing standing(std::uint64_t id, const shm::Export& what);
  void drop(std::uint64_t id);
  void drop_all();
  /// Whether the daemon has answered all of that by the deadline, or has gone.
  bool settle(Time deadline);

 private:
  void converse();

  const std::shared_ptr<Connection> daemon_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Standing> standings_;
  std::deque<shm::Request> unsent_;
  std::size_t unanswered_ = 0;
};

}  // namespace huddle::client
