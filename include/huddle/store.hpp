// The stores of <huddle/store.h> for C++20.
#pragma once

#include <chrono>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <huddle/store.h>
#include <huddle/error.hpp>

namespace huddle {

/// A reference to a store. Copies refer to the same store, which exists until the last of them is
/// destroyed. A negative timeout means no limit.
class Store {
 public:
  /// Refers to no store.
  Store() = default;
  /// Adds its own reference to `handle`, and does not take over the caller's.
  explicit Store(huddle_store* handle) noexcept : handle_(handle) { huddle_store_retain(handle_); }
  Store(const Store& other) noexcept : Store(other.handle_) {}
  Store(Store&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Store& operator=(Store other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Store() { huddle_store_release(handle_); }

  static Store open(const std::string& url, std::chrono::milliseconds timeout) {
    Store store;
    detail::check(huddle_store_open(url.c_str(), timeout.count(), &store.handle_));
    return store;
  }
  static Store host(const std::string& url) {
    Store store;
    detail::check(huddle_store_host(url.c_str(), &store.handle_));
    return store;
  }
  static Store from_callbacks(const huddle_store_callbacks& callbacks) {
    Store store;
    detail::check(huddle_store_from_callbacks(&callbacks, &store.handle_));
    return store;
  }
  Store with_prefix(const std::string& prefix) const {
    Store store;
    detail::check(huddle_store_with_prefix(handle_, prefix.c_str(), &store.handle_));
    return store;
  }

  void set(const std::string& key, std::string_view value) const {
    detail::check(huddle_store_set(handle_, key.c_str(), value.data(), value.size()));
  }
  /// Waits for the key's value. Returns std::nullopt if the timeout runs out first.
  std::optional<std::string> wait_get(const std::string& key,
                                      std::chrono::milliseconds timeout) const {
    void* value = nullptr;
    std::size_t size = 0;
    const huddle_status status =
        huddle_store_wait_get(handle_, key.c_str(), timeout.count(), &value, &size);
    if (status == HUDDLE_ERROR_TIMEOUT) return std::nullopt;
    detail::check(status);
    const std::unique_ptr<void, void (*)(void*)> owner(value, std::free);
    return std::string(static_cast<const char*>(value), size);
  }
  void remove(const std::string& key) const {
    detail::check(huddle_store_remove(handle_, key.c_str()));
  }

  std::string url() const { return huddle_store_url(handle_); }
  /// The handle, for use with the C API. This object keeps its reference.
  huddle_store* handle() const noexcept { return handle_; }

 private:
  huddle_store* handle_ = nullptr;
};

}  // namespace huddle
