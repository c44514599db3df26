#pragma once

#include "libclient/stores/remote_store.h"

namespace huddle::client {

namespace tcp {
struct Request;
}

/// A client of a TcpServer.
class TcpStore final : public RemoteStore {
 public:
  TcpStore(const StoreUrl& url, std::int64_t timeout_ms)
      : RemoteStore(url, timeout_ms, Hangup::kLosesKeys) {}

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override;
  void remove(const std::string& key) override;

 private:
  void handshake(StoreConnection& connection) const override;
  std::optional<std::string> ask(const tcp::Request& request, Time deadline = {});
};

}  // namespace huddle::client
