// The metric catalogue and its exporter. Names and labels are part of the public interface.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "shm/messages/status.h"

namespace huddle::metrics {

/// One thread records, and others serve scrapes.
class Metrics {
 public:
  using Source = std::function<std::shared_ptr<const shm::DaemonStatus>()>;

  Metrics();
  ~Metrics();

  /// Serves /metrics at "ADDR:PORT", and returns the port. Throws std::exception if it cannot.
  /// A process serves once, and until it ends, because stopping the exporter takes seconds. It must
  /// then end without running static destructors under the exporter's threads.
  std::uint16_t serve(const std::string& endpoint);

  /// Comes before `serve`. The exporter's threads call `source` for each scrape.
  void set_status_source(Source source);

  /// A call has ended on this node.
  void record(const shm::TraceEntry& call);
  /// Some of those were done by the ranks themselves.
  void count_lane_calls(std::uint64_t calls);
  void count_failure(shm::Op op, huddle_status status);
  void count_reload(bool is_taken);
  void count_error(std::string_view cause);
  void count_link();
  void count_stranger();
  /// One rank's call on GPU memory, that the daemon handles or that the rank stages for a reason.
  void count_gpu_call(std::string_view path);
  void add_gpu_allocations(int change);
  void count_helper_failure();
  void set_groups(std::size_t groups);

 private:
  struct Catalogue;
  std::unique_ptr<Catalogue> catalogue_;
};

}  // namespace huddle::metrics
