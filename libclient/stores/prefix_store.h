#pragma once

#include "libclient/stores/store.h"

namespace huddle::client {

/// The keys of another store that start with a prefix and a slash.
class PrefixStore final : public Store {
 public:
  PrefixStore(std::shared_ptr<Store> base, const std::string& prefix)
      : base_(std::move(base)), prefix_(prefix + "/") {}

  void set(const std::string& key, const std::string& value) override {
    base_->set(prefix_ + key, value);
  }
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override {
    return base_->wait_get(prefix_ + key, deadline);
  }
  std::optional<std::string> wait_at_pace(const std::string& key, Time deadline,
                                          Backoff& backoff) override {
    return base_->wait_at_pace(prefix_ + key, deadline, backoff);
  }
  void remove(const std::string& key) override { base_->remove(prefix_ + key); }
  std::string address() const override { return base_->address() + " " + prefix_; }

 private:
  const std::shared_ptr<Store> base_;
  const std::string prefix_;
};

}  // namespace huddle::client
