#pragma once

#include <functional>
#include <memory>

#include "base/clock.h"
#include "diagnosis/records/record_store.h"
#include "shm/messages/job_status.h"

namespace huddle::daemon {

/// Makes and writes jobs' records on a thread of its own, in the order in which it is told to. A
/// home directory may be slow or hang, and the event loop must not wait for that.
class RecordWriter {
 public:
  RecordWriter();

  /// See diagnosis::make_record and diagnosis::RecordStore::keep.
  void keep(shm::JobStatus job, diagnosis::RecordKind kind);
  void remove(const shm::JobInfo& job, std::uint32_t user, diagnosis::RecordKind kind);
  /// Waits until all is written, or until the deadline.
  void flush(Time deadline) const;

 private:
  /// What the thread shares with this object, which it may outlive.
  struct Queue;

  void add(std::uint32_t user, std::function<void()> work);

  const std::shared_ptr<Queue> queue_;
};

}  // namespace huddle::daemon
