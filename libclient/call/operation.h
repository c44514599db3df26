#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/error.h"
#include "shm/memory/gpu.h"

namespace huddle::client {

struct StreamEvent;

struct Notification {
  void (*callback)(void*) = nullptr;
  void* context = nullptr;

  void send() const {
    if (callback != nullptr) callback(context);
  }
};

/// Anything that a request stands for: a collective, a send or a receive.
struct Operation {
  virtual ~Operation() = default;

  /// "allreduce #7", "send to rank 2".
  virtual std::string title() const = 0;

  /// `mistake` is what the rank passed.
  virtual void reject(const StatusError& mistake, int rank) {
    rejection =
        StatusError(mistake.status, concat("rank ", rank, " passed ", mistake.message), rank);
  }

  /// 0 for the group's.
  std::int64_t timeout_ms = 0;
  void* stream = nullptr;
  /// What is wrong with its arguments.
  std::optional<StatusError> rejection;

  // The group's mutex guards these.
  Time deadline = kNever;
  /// Nobody will wait for it.
  bool adopted = false;
  /// Nobody will hear of its error.
  bool is_abandoned = false;
  Notification notification;
  /// Null unless it has a buffer on a GPU. The other two are as in shm::SubmissionEntry.
  StreamEvent* stream_event = nullptr;
  std::uint64_t event = 0;
  shm::Fallback fallback = shm::Fallback::kNone;

  /// `error` is written before this is set, and never after.
  std::atomic<bool> done = false;
  std::optional<StatusError> error;
};

}  // namespace huddle::client
