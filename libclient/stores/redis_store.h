#pragma once

#include "libclient/stores/remote_store.h"

namespace huddle::client {

/// Redis 6 or later. It can block only on collections, so a value is a list of one element, and a
/// reader waits by moving that element from the list to the same list.
class RedisStore final : public RemoteStore {
 public:
  RedisStore(const StoreUrl& url, std::int64_t timeout_ms)
      : RemoteStore(url, timeout_ms, Hangup::kHarmless) {}

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override;
  void remove(const std::string& key) override;

 private:
  void handshake(StoreConnection& connection) const override;
};

}  // namespace huddle::client
