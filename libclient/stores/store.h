#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/error.h"

namespace huddle::client {

/// A key-value store that all ranks can reach, used only for the bootstrap. Any thread may call it,
/// and a call that waits blocks no other. Failures are thrown as HUDDLE_ERROR_STORE.
class Store {
 public:
  virtual ~Store() = default;

  /// Readers see the old value or the new one, never a part.
  virtual void set(const std::string& key, const std::string& value) = 0;
  /// Waits for the key to have a value. Returns nullopt if the deadline passes first.
  virtual std::optional<std::string> wait_get(const std::string& key, Time deadline) = 0;
  /// The same. A store that has to ask again and again does so at the pace of `backoff`.
  virtual std::optional<std::string> wait_at_pace(const std::string& key, Time deadline,
                                                  Backoff& /*backoff*/) {
    return wait_get(key, deadline);
  }
  /// Removing an absent key is not an error. A store made from callbacks may keep the key.
  virtual void remove(const std::string& key) = 0;
  /// The URL at which others can open the store, or empty if there is none. It holds no password.
  virtual std::string url() const { return ""; }
  /// Tells this store from those that other jobs may be using, as far as that is known.
  virtual std::string address() const { return url(); }

  std::optional<std::string> get(const std::string& key) { return wait_get(key, Time()); }
};

/// The server cannot be reached or has gone, and its keys may be lost.
struct StoreLost : StatusError {
  explicit StoreLost(std::string text, bool silence = false)
      : StatusError(HUDDLE_ERROR_STORE, std::move(text)), is_silence(silence) {}

  /// The server has not hung up, and may only be suspended.
  bool is_silence;
  /// A join sets this if rank 0 had already answered it through this store.
  bool was_invited = false;
};

/// The milliseconds that are left, rounded up, or -1 for no limit.
inline std::int64_t timeout_until(Time deadline) {
  if (deadline == kNever) return -1;
  const Time now = Clock::now();
  return std::chrono::ceil<std::chrono::milliseconds>(std::max(deadline, now) - now).count();
}

struct StoreUrl;

/// Waits until the deadline for a server to come up. `timeout_ms` is the caller's whole timeout,
/// which also decides how long the server may be silent later. `check` is called between attempts,
/// and may throw.
std::shared_ptr<Store> open_store(
    const StoreUrl& url, Time deadline, std::int64_t timeout_ms,
    const std::function<void()>& check = [] {});

}  // namespace huddle::client
