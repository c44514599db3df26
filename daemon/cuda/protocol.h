// What passes between the daemon and a CUDA helper. Both are the same program, so it has no
// version. The helper takes orders in turn, but may answer them in any order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "daemon/datapath/gpu.h"
#include "shm/memory/gpu.h"

namespace huddle::daemon::cuda {

/// The helper's end of the socket.
inline constexpr int kHelperSocket = 3;
inline constexpr const char* kHelperFlag = "--cuda-helper";

struct Open {
  std::uint64_t id = 0;
  shm::Export what;

  void fields(auto& codec) { codec(id, what); }
};

/// Comes with a memfd.
struct Pin {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// No step that uses the object is under way. Waits for it are answered with a failure.
struct Close {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// Answered when the event has happened.
struct Await {
  std::uint64_t id = 0;

  void fields(auto& codec) { codec(id); }
};

/// A GpuStep. It is answered when nothing touches its memory any more, even if it has failed.
struct Run {
  struct Pointer {
    std::uint64_t id = 0;
    std::uint64_t offset = 0;

    bool operator==(const Pointer&) const = default;
    void fields(auto& codec) { codec(id, offset); }
  };

  std::vector<Pointer> sources;
  std::vector<Pointer> destinations;
  std::uint64_t count = 0;
  std::optional<GpuStep::Fold> fold;

  void fields(auto& codec) { codec(sources, destinations, count, fold); }
};

/// Its answer shows that the orders before it have been taken.
struct Ping {
  void fields(auto& /*codec*/) {}
};

struct HelperRequest {
  /// Its answer has the same.
  std::uint64_t number = 0;
  std::variant<Open, Pin, Close, Await, Run, Ping> content;

  void fields(auto& codec) { codec(number, content); }
};

struct HelperReply {
  /// In place of a number: the helper is exiting, because of `failure`.
  static constexpr std::uint64_t kFatalError = 0;

  std::uint64_t number = kFatalError;
  std::optional<std::string> failure;
  /// Of what was opened.
  MemoryLocation location;

  void fields(auto& codec) {
    codec(number, failure, location.gpus, location.peers, location.folds);
  }
};

}  // namespace huddle::daemon::cuda
