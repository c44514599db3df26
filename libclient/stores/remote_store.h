#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "libclient/stores/store.h"
#include "libclient/stores/store_connection.h"
#include "libclient/stores/url.h"

namespace huddle::client {

/// A store behind a server. Each call has its own connection, so one that waits blocks no other.
class RemoteStore : public Store {
 public:
  /// Tries until the server answers. Throws HUDDLE_ERROR_TIMEOUT if the deadline passes first.
  void connect(Time deadline, const std::function<void()>& check);

  std::string url() const override { return url_.text(); }

 protected:
  /// What it means if the server has closed a connection between calls.
  enum class Hangup { kLosesKeys, kHarmless };

  RemoteStore(StoreUrl url, std::int64_t timeout_ms, Hangup hangup);

  /// Runs one request and its answer, which the server may hold back until `deadline`.
  void round_trip(Time deadline, const std::function<void(StoreConnection&)>& transact);

  const StoreUrl url_;

 private:
  /// Runs the first exchange on a new connection.
  virtual void handshake(StoreConnection& connection) const = 0;

  std::unique_ptr<StoreConnection> dial(const std::vector<SocketAddress>& addresses,
                                        Duration limit) const;
  std::unique_ptr<StoreConnection> take_connection();
  void return_to_pool(std::unique_ptr<StoreConnection> connection);
  StatusError explain(const StatusError& error) const;

  const std::int64_t timeout_ms_;
  const Duration silence_limit_;
  const Hangup hangup_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<StoreConnection>> idle_;
};

}  // namespace huddle::client
