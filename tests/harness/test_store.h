// A real store of each kind, for a test and its forks to open.
#pragma once

#include <huddle/store.hpp>

#include "tests/harness/job.h"

namespace huddle::harness {

/// Reserves a port on 127.0.0.1. Nothing listens on it, and the kernel will not hand it out.
class ReservedPort {
 public:
  /// Takes any free port if `wanted` is 0. If a wanted port is taken, `number()` is 0.
  explicit ReservedPort(std::uint16_t wanted = 0);

  std::uint16_t number() const { return number_; }
  std::string url(const char* scheme = "tcp") const {
    return concat(scheme, "://127.0.0.1:", number_);
  }
  /// Listens on the port, so that no server can. Connections to it are never answered.
  void occupy() const;

 private:
  Descriptor socket_;
  std::uint16_t number_ = 0;
};

bool has_program(const std::string& name);
bool has_ipv6_loopback();

/// How often the callbacks of `through_callbacks` have run.
struct CallbackCounts {
  std::atomic<int> calls = 0;
  std::atomic<int> destructions = 0;
  /// It is called with the key of each.
  std::function<void(const char* key)> on_key = [](const char*) {};
};

/// Makes a store from callbacks that forward to `inner`. It has no remove callback unless `removes`
/// is set.
Store through_callbacks(const Store& inner, CallbackCounts* counts = nullptr, bool removes = false);

enum class StoreKind { kFile, kTcp, kRedis, kPrefix, kCallbacks };

inline const auto kEveryStoreKind =
    testing::Values(StoreKind::kFile, StoreKind::kTcp, StoreKind::kRedis, StoreKind::kPrefix,
                    StoreKind::kCallbacks);

std::string store_kind_name(const testing::TestParamInfo<StoreKind>& info);

/// The directory or the server behind a store of one kind. A server runs in another process, so
/// that the test has no threads when it forks.
class TestStore {
 public:
  explicit TestStore(StoreKind kind, std::vector<std::string> redis_arguments = {});

  Store open() const;
  std::string url() const;
  std::uint16_t port() const { return port_.number(); }
  Process& server() { return *server_; }
  void start();
  void kill() { server_.reset(); }

 private:
  const StoreKind kind_;
  const std::vector<std::string> redis_arguments_;
  TempDir directory_;
  ReservedPort port_;
  std::optional<Process> server_;
};

inline constexpr std::chrono::milliseconds kAtOnce{0};

/// Expects `call` to throw a huddle::Error whose message matches `pattern`, and returns the
/// message.
std::string expect_error(huddle_status status, const std::string& pattern,
                         const std::function<void()>& call);

}  // namespace huddle::harness
