#include "libclient/stores/callback_store.h"

#include <cstdlib>

namespace huddle::client {

CallbackStore::~CallbackStore() {
  if (callbacks_.destroy != nullptr) callbacks_.destroy(callbacks_.context);
}

void CallbackStore::set(const std::string& key, const std::string& value) {
  check(callbacks_.set(callbacks_.context, key.c_str(), value.data(), value.size()), "set", key);
}

std::optional<std::string> CallbackStore::wait_at_pace(const std::string& key, Time deadline,
                                                       Backoff& backoff) {
  do {
    void* value = nullptr;
    std::size_t size = 0;
    const huddle_status status = callbacks_.wait_get(callbacks_.context, key.c_str(),
                                                     timeout_until(deadline), &value, &size);
    if (status == HUDDLE_ERROR_TIMEOUT) continue;
    check(status, "wait_get", key);
    const std::unique_ptr<void, void (*)(void*)> owner(value, std::free);
    if (size == 0) return "";
    if (value == nullptr) {
      throw StatusError(HUDDLE_ERROR_STORE,
                        concat("the store's wait_get callback gave ", size, " bytes at NULL"));
    }
    return std::string(static_cast<const char*>(value), size);
  } while (backoff.pause(deadline));
  return std::nullopt;
}

void CallbackStore::remove(const std::string& key) {
  if (callbacks_.remove == nullptr) return;
  check(callbacks_.remove(callbacks_.context, key.c_str()), "remove", key);
}

void CallbackStore::check(huddle_status status, const char* callback,
                          const std::string& key) const {
  if (status == HUDDLE_OK) return;
  const char* reason =
      callbacks_.last_error != nullptr ? callbacks_.last_error(callbacks_.context) : nullptr;
  throw StatusError(HUDDLE_ERROR_STORE,
                    concat("the store's ", callback, " callback failed for ", quote(key), ": ",
                           reason != nullptr ? reason : status_name(status)));
}

}  // namespace huddle::client
