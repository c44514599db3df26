#pragma once

#include <memory>
#include <optional>
#include <string>

#include "shm/clock.h"

namespace huddle::client {

/// Keys and values that all ranks can reach, used only to meet. Faults are thrown as
/// HUDDLE_ERROR_STORE.
class Store {
 public:
  virtual ~Store() = default;

  /// Readers see the old value or the new one, never a part.
  virtual void set(const std::string& key, const std::string& value) = 0;
  /// The value, once there is one. Nothing if the deadline passes first.
  virtual std::optional<std::string> wait_get(const std::string& key, shm::Time deadline) = 0;
  /// A key that is absent is no error.
  virtual void remove(const std::string& key) = 0;

  std::optional<std::string> get(const std::string& key) { return wait_get(key, shm::Time()); }
};

std::shared_ptr<Store> open_store(const std::string& url);

}  // namespace huddle::client
