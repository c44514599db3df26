// The daemon's counters, and the Prometheus exporter. live.h adds the series that describe the
// daemon's present state. Names and labels are part of the public interface, and docs/metrics.md
// lists them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "shm/messages/status.h"

namespace huddle::metrics {

/// Only the event loop's thread records. The exporter's own threads serve scrapes.
class Metrics {
 public:
  using Source = std::function<std::shared_ptr<const shm::DaemonStatus>()>;

  Metrics();
  ~Metrics();

  /// Serves /metrics at "ADDR:PORT", and returns the port. Throws std::exception if it cannot.
  ///
  /// A process may call this only once. The exporter is never stopped, because that takes seconds.
  /// So the process must exit without running static destructors, which would race with the
  /// exporter's threads.
  std::uint16_t serve(const std::string& endpoint);

  /// Must be called before `serve`. The exporter's threads call `source` for each scrape.
  void set_status_source(Source source);

  /// Records a call that has ended on this node.
  void record(const shm::TraceEntry& call);
  /// Records successful calls that the ranks did among themselves, in the lane.
  void record_lane_calls(shm::Op op, std::size_t size_class, const shm::CallSums& calls);
  void count_failure(shm::Op op, huddle_status status);
  void count_reload(bool is_taken);
  void count_error(std::string_view cause);
  void count_link();
  /// Counts a link or a control connection that has been opened again.
  void count_reconnection(bool is_link);
  void count_stranger();
  /// Counts one rank's call on GPU memory.
  void count_gpu_call(shm::Fallback fallback);
  /// Counts this node's part in a reduction of GPU memory.
  void count_gpu_reduction(shm::HostReason reason);
  /// These two count what a CUDA helper reports as done.
  void count_gpu_kernel();
  void count_opened_handle(bool is_event);
  void add_gpu_allocations(int change);
  void count_helper_failure();
  void set_groups(std::size_t groups);

 private:
  struct Catalogue;
  std::unique_ptr<Catalogue> catalogue_;
};

}  // namespace huddle::metrics
