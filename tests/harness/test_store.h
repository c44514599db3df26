// A real store of each kind, for a test and its forks to open.
#pragma once

#include <huddle/store.hpp>

#include "tests/harness/job.h"

namespace huddle::harness {

/// A port on 127.0.0.1 where nothing listens, and that the kernel gives to nobody else.
class ReservedPort {
 public:
  /// With 0, any. Otherwise `number()` is 0 if that port is taken.
  explicit ReservedPort(std::uint16_t wanted = 0);

  std::uint16_t number() const { return number_; }
  std::string url(const char* scheme = "tcp") const {
    return concat(scheme, "://127.0.0.1:", number_);
  }
  /// Makes it busy, with something that never answers.
  void occupy() const;

 private:
  Descriptor socket_;
  std::uint16_t number_ = 0;
};

bool has_program(const std::string& name);
bool has_ipv6_loopback();

/// Counts what passes through a caller's store.
struct CallbackCounts {
  std::atomic<int> calls = 0;
  std::atomic<int> destructions = 0;
};

/// A caller's store that passes its calls on to `inner`, and cannot remove unless told to.
Store through_callbacks(const Store& inner, CallbackCounts* counts = nullptr, bool removes = false);

enum class StoreKind { kFile, kTcp, kRedis, kPrefix, kCallbacks };

inline const auto kEveryStoreKind =
    testing::Values(StoreKind::kFile, StoreKind::kTcp, StoreKind::kRedis, StoreKind::kPrefix,
                    StoreKind::kCallbacks);

std::string store_kind_name(const testing::TestParamInfo<StoreKind>& info);

/// Servers run in other processes, so that the test has no threads when it forks.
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

/// Expects a huddle::Error, and returns its words.
std::string expect_error(huddle_status status, const std::string& pattern,
                         const std::function<void()>& call);

}  // namespace huddle::harness
