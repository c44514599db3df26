// The C API of stores.
#include "libclient/api/store_api.h"

#include <atomic>
#include <cstdlib>

#include "libclient/api/boundary.h"
#include "libclient/process/options.h"
#include "libclient/stores/callback_store.h"
#include "libclient/stores/hosting.h"
#include "libclient/stores/prefix_store.h"

namespace client = huddle::client;
using client::guarded;
using client::required;
using client::store_of;
using client::StoreUrl;
using huddle::Clock;
using huddle::concat;
using huddle::deadline_after;
using huddle::StatusError;

struct huddle_store {
  std::shared_ptr<client::Store> store;
  std::string url;
  std::atomic<std::size_t> references = 1;
  unsigned fork_depth = client::fork_depth();
};

namespace {

std::string text(const char* pointer, const char* function, const char* parameter) {
  return &required(pointer, function, parameter);
}

template <class Make>
huddle_status make_store(const char* function, huddle_store** store, const Make& make) {
  return guarded([&] {
    required(store, function, "store") = nullptr;
    // The handle is allocated first, so that nothing can fail once the store owns the caller's
    // context.
    auto handle = std::make_unique<huddle_store>();
    handle->store = make(function);
    handle->url = handle->store->url();
    *store = handle.release();
  });
}

}  // namespace

std::shared_ptr<client::Store> client::store_of(const huddle_store* handle, const char* function) {
  if (required(handle, function, "store").fork_depth != fork_depth()) {
    throw StatusError(
        HUDDLE_ERROR_ARGUMENT,
        concat(function,
               " was passed a store that belongs to the process that this one was forked from"));
  }
  return handle->store;
}

huddle_status huddle_store_open(const char* url, int64_t timeout_ms, huddle_store** store) {
  return make_store(__func__, store, [&](const char* function) {
    return client::open_store(StoreUrl::parse(text(url, function, "url")),
                              deadline_after(Clock::now(), timeout_ms), timeout_ms);
  });
}

huddle_status huddle_store_host(const char* url, huddle_store** store) {
  return make_store(__func__, store, [&](const char* function) {
    return client::host_store(StoreUrl::parse(text(url, function, "url")));
  });
}

huddle_status huddle_store_with_prefix(huddle_store* base, const char* prefix,
                                       huddle_store** store) {
  return make_store(__func__, store, [&](const char* function) {
    return std::make_shared<client::PrefixStore>(store_of(base, function),
                                                 text(prefix, function, "prefix"));
  });
}

huddle_status huddle_store_from_callbacks(const huddle_store_callbacks* callbacks,
                                          huddle_store** store) {
  return make_store(__func__, store, [&](const char* function) {
    required(callbacks, function, "callbacks");
    huddle_store_callbacks known = HUDDLE_STORE_CALLBACKS_INIT;
    try {
      known = client::read_options(callbacks, known, "huddle_store_callbacks");
    } catch (const StatusError& error) {
      throw StatusError(error.status, concat(function, " was passed ", error.message));
    }
    required(known.set, function, "set callback");
    required(known.wait_get, function, "wait_get callback");
    return std::make_shared<client::CallbackStore>(known);
  });
}

void huddle_store_retain(huddle_store* store) {
  if (store != nullptr) ++store->references;
}

void huddle_store_release(huddle_store* store) {
  // A forked child must not destroy the store: its thread, locks and context are the parent's.
  if (store == nullptr || store->fork_depth != client::fork_depth()) return;
  if (--store->references == 0) delete store;
}

const char* huddle_store_url(const huddle_store* store) {
  return store == nullptr ? "" : store->url.c_str();
}

huddle_status huddle_store_set(huddle_store* store, const char* key, const void* value,
                               size_t size) {
  const char* function = __func__;
  return guarded([&] {
    const char* bytes = static_cast<const char*>(value);
    store_of(store, function)
        ->set(text(key, function, "key"),
              size == 0 ? "" : std::string(&required(bytes, function, "value"), size));
  });
}

huddle_status huddle_store_wait_get(huddle_store* store, const char* key, int64_t timeout_ms,
                                    void** value, size_t* size) {
  const char* function = __func__;
  return guarded([&] {
    required(value, function, "value") = nullptr;
    required(size, function, "size") = 0;
    const auto found =
        store_of(store, function)
            ->wait_get(text(key, function, "key"), deadline_after(Clock::now(), timeout_ms));
    if (!found) {
      throw huddle::timeout_error(timeout_ms, "the store has no " + huddle::quote(key),
                                  huddle::kNobody);
    }
    // The terminator is copied too, so that even an empty value has an address.
    *value = std::malloc(found->size() + 1);
    if (*value == nullptr) throw std::bad_alloc();
    std::memcpy(*value, found->c_str(), found->size() + 1);
    *size = found->size();
  });
}

huddle_status huddle_store_remove(huddle_store* store, const char* key) {
  const char* function = __func__;
  return guarded([&] { store_of(store, function)->remove(text(key, function, "key")); });
}
