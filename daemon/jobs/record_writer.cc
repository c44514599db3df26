#include "daemon/jobs/record_writer.h"

#include <malloc.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "daemon/runtime/log.h"
#include "diagnosis/records/record.h"

namespace huddle::daemon {

struct RecordWriter::Queue {
  struct Task {
    std::uint32_t user;
    std::function<void()> work;
  };

  void run() {
    std::unique_lock lock(mutex);
    while (!tasks.empty()) {
      std::function<void()> work = std::move(tasks.front().work);
      tasks.pop_front();
      lock.unlock();
      try {
        std::exchange(work, nullptr)();
      } catch (const std::exception& error) {
        log::warn("a job's record was not kept: ", error.what());
      }
      malloc_trim(0);
      lock.lock();
    }
    is_running = false;
    idle.notify_all();
  }

  std::mutex mutex;
  std::condition_variable idle;
  std::deque<Task> tasks;
  bool is_running = false;
};

RecordWriter::RecordWriter() : queue_(std::make_shared<Queue>()) {}

void RecordWriter::keep(shm::JobStatus job, diagnosis::RecordKind kind) {
  const std::uint32_t user = job.user;
  add(user, [job = std::move(job), kind] {
    const bool has_failed = kind == diagnosis::RecordKind::kFailed;
    diagnosis::RecordStore(job.user).keep(diagnosis::make_record(job, has_failed), kind);
  });
}

void RecordWriter::remove(const shm::JobInfo& job, std::uint32_t user, diagnosis::RecordKind kind) {
  add(user, [id = job.short_id(), user, kind] { diagnosis::RecordStore(user).remove(id, kind); });
}

void RecordWriter::add(std::uint32_t user, std::function<void()> work) {
  const std::lock_guard lock(queue_->mutex);
  std::deque<Queue::Task>& tasks = queue_->tasks;
  // A user's older records would only be pushed out by those that are waiting.
  if (std::cmp_greater(std::ranges::count(tasks, user, &Queue::Task::user),
                       3 * diagnosis::RecordStore::kMaxRecords)) {
    tasks.erase(std::ranges::find(tasks, user, &Queue::Task::user));
  }
  tasks.push_back({user, std::move(work)});
  if (queue_->is_running) return;
  try {
    std::thread([queue = queue_] { queue->run(); }).detach();
    queue_->is_running = true;
  } catch (const std::system_error&) {
    // The task stays queued, and the next one tries again to start the thread.
  }
}

void RecordWriter::flush(Time deadline) const {
  std::unique_lock lock(queue_->mutex);
  queue_->idle.wait_until(lock, deadline, [this] { return !queue_->is_running; });
}

}  // namespace huddle::daemon
