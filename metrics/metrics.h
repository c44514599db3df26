// The metric catalogue and its exporter. Names and labels are part of the public interface.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace huddle::metrics {

/// One collective that has ended on this node. The strings must be static.
struct Operation {
  std::string_view op;
  std::string_view status;
  /// The rest counts only when the status is "ok".
  std::string_view algorithm;
  std::uint64_t bytes = 0;
  std::chrono::nanoseconds duration{};
};

/// One thread records, and others serve scrapes.
class Metrics {
 public:
  /// Series for `ops` and `causes` start at 0, so that the first event shows as an increase.
  Metrics(std::string_view release, std::span<const std::string_view> ops,
          std::span<const std::string_view> causes);
  ~Metrics();

  /// Serves /metrics at "ADDR:PORT", and returns the port. Throws std::exception if it cannot.
  /// A process serves once, and until it ends, because stopping the exporter takes seconds. It must
  /// then end without running static destructors under the exporter's threads.
  std::uint16_t serve(const std::string& endpoint);

  void record(const Operation& operation);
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
