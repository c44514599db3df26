#pragma once

#include "libclient/stores/store.h"

namespace huddle::client {

/// A directory with a file for each key. It needs no locks, so a network file system will do.
/// Values hold secrets, so only their owner can read the files.
class FileStore final : public Store {
 public:
  /// Creates the directory if it is missing.
  explicit FileStore(std::string directory);

  void set(const std::string& key, const std::string& value) override;
  std::optional<std::string> wait_get(const std::string& key, Time deadline) override {
    Backoff backoff;
    return wait_at_pace(key, deadline, backoff);
  }
  std::optional<std::string> wait_at_pace(const std::string& key, Time deadline,
                                          Backoff& backoff) override;
  void remove(const std::string& key) override;
  std::string url() const override { return "file://" + directory_; }

 private:
  std::optional<std::string> read(const std::string& key) const;
  [[noreturn]] void fail(const char* action) const;

  const std::string directory_;
};

}  // namespace huddle::client
