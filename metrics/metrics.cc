#include "metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <map>
#include <tuple>

namespace huddle::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

/// Each class includes its lower bound.
std::string_view size_class(std::uint64_t bytes) {
  constexpr std::array<std::string_view, 6> kClasses{"0-4K",   "4K-64K",   "64K-1M",
                                                     "1M-16M", "16M-256M", "256M+"};
  std::size_t which = 0;
  for (std::uint64_t bound = 4096; bytes >= bound && which + 1 < kClasses.size(); bound *= 16) {
    ++which;
  }
  return kClasses[which];
}

/// 1, 2.5 and 5 in each decade, from a microsecond to 500 s.
Histogram::BucketBoundaries duration_buckets() {
  Histogram::BucketBoundaries bounds;
  for (std::int64_t nanoseconds = 1000; nanoseconds <= 100'000'000'000; nanoseconds *= 10) {
    for (const double factor : {1.0, 2.5, 5.0}) {
      bounds.push_back(factor * static_cast<double>(nanoseconds) / 1e9);
    }
  }
  return bounds;
}

}  // namespace

struct Metrics::Catalogue {
  template <class Metric>
  Family<Metric>& add(prometheus::detail::Builder<Metric> builder, const char* name,
                      const char* help) {
    return builder.Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();

  Family<Counter>& operations =
      add(prometheus::BuildCounter(), "huddle_operations_total",
          "Collectives that have ended on this node, once each however many ranks it has.");
  Family<Counter>& bytes = add(prometheus::BuildCounter(), "huddle_operation_bytes_total",
                               "The size of successful collectives: one rank's larger buffer.");
  Family<Histogram>& durations =
      add(prometheus::BuildHistogram(), "huddle_operation_duration_seconds",
          "From when this node's first rank called a collective until it succeeded.");
  Family<Counter>& errors = add(prometheus::BuildCounter(), "huddle_errors_total",
                                "Groups that have failed, and calls that were rejected.");
  Gauge& groups =
      add(prometheus::BuildGauge(), "huddle_groups", "Groups with a rank on this node.").Add({});
  Counter& links = add(prometheus::BuildCounter(), "huddle_links_opened_total",
                       "Data links opened to other nodes.")
                       .Add({});
  Counter& strangers = add(prometheus::BuildCounter(), "huddle_strangers_dropped_total",
                           "Connections and control messages dropped for not being a peer's.")
                           .Add({});
  Family<Counter>& gpu_calls =
      add(prometheus::BuildCounter(), "huddle_cuda_calls_total",
          "Ranks' calls on GPU memory, by path: ipc, or why the rank staged the buffers itself.");
  Gauge& gpu_allocations = add(prometheus::BuildGauge(), "huddle_cuda_allocations",
                               "GPU allocations that ranks have exported to this daemon.")
                               .Add({});
  Counter& helper_failures = add(prometheus::BuildCounter(), "huddle_cuda_helper_failures_total",
                                 "CUDA helpers that have met a GPU error, died or been frozen.")
                                 .Add({});
  Family<Gauge>& build = add(prometheus::BuildGauge(), "huddle_build_info", "Always 1.");

  /// Finding a series by its labels takes longer than a small collective does.
  struct Success {
    Counter& operations;
    Counter& bytes;
    Histogram& durations;
  };
  std::map<std::tuple<const char*, const char*, const char*>, Success> successes;

  Counter& operations_of(std::string_view op, std::string_view status) {
    return operations.Add({{"op", std::string(op)}, {"status", std::string(status)}});
  }
  Counter& bytes_of(std::string_view op) { return bytes.Add({{"op", std::string(op)}}); }
  Counter& errors_of(std::string_view cause) { return errors.Add({{"cause", std::string(cause)}}); }
};

Metrics::Metrics(std::string_view release, std::span<const std::string_view> ops,
                 std::span<const std::string_view> causes)
    : catalogue_(std::make_unique<Catalogue>()) {
  catalogue_->build.Add({{"version", std::string(release)}}).Set(1);
  for (const std::string_view op : ops) {
    catalogue_->operations_of(op, "ok");
    catalogue_->bytes_of(op);
  }
  for (const std::string_view cause : causes) catalogue_->errors_of(cause);
}

Metrics::~Metrics() = default;

std::uint16_t Metrics::serve(const std::string& endpoint) {
  struct Server {
    std::shared_ptr<prometheus::Registry> registry;
    prometheus::Exposer exposer;
  };
  // Each connection holds a thread, so a silent one must not hold it for long.
  static auto* const server = new Server{
      catalogue_->registry,
      prometheus::Exposer(std::vector<std::string>{"listening_ports", endpoint, "num_threads", "16",
                                                   "request_timeout_ms", "1000"})};
  server->exposer.RegisterCollectable(server->registry);
  return static_cast<std::uint16_t>(server->exposer.GetListeningPorts().at(0));
}

void Metrics::record(const Operation& operation) {
  Catalogue& all = *catalogue_;
  if (operation.status != "ok") {
    all.operations_of(operation.op, operation.status).Increment();
    return;
  }
  const std::string_view size = size_class(operation.bytes);
  const std::tuple key{operation.op.data(), operation.algorithm.data(), size.data()};
  auto series = all.successes.find(key);
  if (series == all.successes.end()) {
    Histogram& durations = all.durations.Add({{"op", std::string(operation.op)},
                                              {"size", std::string(size)},
                                              {"algorithm", std::string(operation.algorithm)}},
                                             duration_buckets());
    series = all.successes
                 .emplace(key, Catalogue::Success{all.operations_of(operation.op, "ok"),
                                                  all.bytes_of(operation.op), durations})
                 .first;
  }
  series->second.operations.Increment();
  series->second.bytes.Increment(static_cast<double>(operation.bytes));
  series->second.durations.Observe(std::chrono::duration<double>(operation.duration).count());
}

void Metrics::count_error(std::string_view cause) { catalogue_->errors_of(cause).Increment(); }

void Metrics::count_link() { catalogue_->links.Increment(); }

void Metrics::count_stranger() { catalogue_->strangers.Increment(); }

void Metrics::count_gpu_call(std::string_view path) {
  catalogue_->gpu_calls.Add({{"path", std::string(path)}}).Increment();
}

void Metrics::add_gpu_allocations(int change) { catalogue_->gpu_allocations.Increment(change); }

void Metrics::count_helper_failure() { catalogue_->helper_failures.Increment(); }

void Metrics::set_groups(std::size_t groups) {
  catalogue_->groups.Set(static_cast<double>(groups));
}

}  // namespace huddle::metrics
