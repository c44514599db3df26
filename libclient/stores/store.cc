#include "libclient/stores/store.h"

#include "libclient/stores/file_store.h"
#include "libclient/stores/redis_store.h"
#include "libclient/stores/tcp_store.h"

namespace huddle::client {

std::shared_ptr<Store> open_store(const StoreUrl& url, Time deadline, std::int64_t timeout_ms,
                                  const std::function<void()>& check) {
  if (url.scheme == StoreUrl::Scheme::kFile) return std::make_shared<FileStore>(url.directory);
  if (url.port == 0) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "the store " + url.text() + " (HUDDLE_STORE) needs a port other than 0");
  }
  std::shared_ptr<RemoteStore> store;
  if (url.scheme == StoreUrl::Scheme::kTcp) {
    store = std::make_shared<TcpStore>(url, timeout_ms);
  } else {
    store = std::make_shared<RedisStore>(url, timeout_ms);
  }
  store->connect(deadline, check);
  return store;
}

}  // namespace huddle::client
