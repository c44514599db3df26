#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/error.h"

namespace huddle::client {

/// Keys and values that all ranks can reach, used only to meet. Any thread may call, and one that
/// waits holds up no other. Faults are thrown as HUDDLE_ERROR_STORE.
class Store {
 public:
  virtual ~Store() = default;

  /// Readers see the old value or the new one, never a part.
  virtual void set(const std::string& key, const std::string& value) = 0;
  /// The value, once there is one. Nothing if the deadline passes first.
  virtual std::optional<std::string> wait_get(const std::string& key, Time deadline) = 0;
  /// A key that is absent is no error. A caller's own store may keep the key.
  virtual void remove(const std::string& key) = 0;
  /// Where others can open it, if anywhere. It holds no password.
  virtual std::string url() const { return ""; }

  std::optional<std::string> get(const std::string& key) { return wait_get(key, Time()); }
};

/// The server cannot be reached, or has gone, and its keys perhaps with it.
struct StoreLost : StatusError {
  explicit StoreLost(std::string text, bool silence = false)
      : StatusError(HUDDLE_ERROR_STORE, std::move(text)), is_silence(silence) {}

  /// The server has not hung up, and may only be suspended.
  bool is_silence;
  /// Set by a join: rank 0 had answered in this store.
  bool was_invited = false;
};

/// The milliseconds that are left, rounded up, or -1 for no limit.
inline std::int64_t timeout_until(Time deadline) {
  if (deadline == kNever) return -1;
  const Time now = Clock::now();
  return std::chrono::ceil<std::chrono::milliseconds>(std::max(deadline, now) - now).count();
}

struct StoreUrl;

/// Waits until the deadline for a server to come up. `timeout_ms` is the caller's whole allowance,
/// which also decides how long the server may be silent later.
std::shared_ptr<Store> open_store(const StoreUrl& url, Time deadline, std::int64_t timeout_ms);

}  // namespace huddle::client
