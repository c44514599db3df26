#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/error.h"
#include "shm/memory/gpu.h"

namespace huddle::client {

struct StreamEvent;

/// The callback of huddle_notify.
struct Notification {
  void (*callback)(void*) = nullptr;
  void* context = nullptr;

  void send() const {
    if (callback != nullptr) callback(context);
  }
};

/// What a huddle_request stands for: a collective, a send or a receive. A rank may have tens of
/// thousands pending, so the errors, which few of them have, are held by pointer.
struct Operation {
  virtual ~Operation() = default;

  /// Names the operation in errors, as in "allreduce #7" or "send to rank 2".
  virtual std::string title() const = 0;

  /// Records that the arguments are bad. The message of `mistake` completes the sentence "rank N
  /// passed ...".
  virtual void reject(const StatusError& mistake, int rank) {
    rejection = std::make_unique<StatusError>(
        mistake.status, concat("rank ", rank, " passed ", mistake.message), rank);
  }

  /// Whether the caller may be told now that the arguments are bad.
  virtual bool is_rejected() const { return rejection != nullptr; }

  /// 0 stands for the group's timeout, which replaces it on submission.
  std::int64_t timeout_ms = 0;
  void* stream = nullptr;
  /// Set if the arguments are bad.
  std::unique_ptr<const StatusError> rejection;

  // The group's mutex guards these.
  Time deadline = kNever;
  /// The progress thread sees the operation to its end if no other thread waits for it.
  bool adopted = false;
  /// Its request has been freed, so the program will never see its error.
  bool is_abandoned = false;
  Notification notification;
  /// If the rank has printed why this operation waits: when that wait began.
  Time warned_wait_began = kNever;
  /// Null unless the operation has a buffer on a GPU.
  StreamEvent* stream_event = nullptr;
  /// This and `fallback` go to the daemon, as the fields of the same names in shm::SubmissionEntry.
  std::uint64_t event = 0;
  shm::Fallback fallback = shm::Fallback::kNone;

  /// `error` is written before this is set and never after, so both can be read without the mutex.
  std::atomic<bool> done = false;
  std::unique_ptr<const StatusError> error;
};

}  // namespace huddle::client
