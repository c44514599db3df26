#pragma once

#include <huddle/store.h>

#include "libclient/stores/store.h"

namespace huddle::client {

/// A store that the application implements with callbacks. It owns the callbacks' context.
class CallbackStore final : public Store {
 public:
  explicit CallbackStore(const huddle_store_callbacks& callbacks)
      : callbacks_(callbacks), address_(callbacks.address != nullptr ? callbacks.address : "") {}
  CallbackStore(const CallbackStore&) = delete;
  ~CallbackStore() override;

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override {
    Backoff backoff;
    return wait_at_pace(key, deadline, backoff);
  }
  std::optional<std::string> wait_at_pace(const std::string& key, Time deadline,
                                          Backoff& backoff) override;
  void remove(const std::string& key) override;
  std::string address() const override { return address_; }

 private:
  void check(huddle_status status, const char* callback, const std::string& key) const;

  const huddle_store_callbacks callbacks_;
  const std::string address_;
};

}  // namespace huddle::client
