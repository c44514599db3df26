#include "metrics/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include <array>
#include <map>
#include <tuple>

#include "metrics/live.h"

namespace huddle::metrics {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Gauge;
using prometheus::Histogram;

double in_seconds(auto nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

Histogram::BucketBoundaries duration_buckets() {
  Histogram::BucketBoundaries bounds;
  for (const std::int64_t bound : shm::kDurationBounds) bounds.push_back(in_seconds(bound));
  return bounds;
}

}  // namespace

/// Adds the series of live.h to each scrape.
struct Live final : prometheus::Collectable {
  std::vector<prometheus::MetricFamily> Collect() const override { return live_series(*source()); }

  Metrics::Source source;
};

/// Declares the metrics that are counted as events happen.
struct Metrics::Catalogue {
  template <class Metric>
  Family<Metric>& add(prometheus::detail::Builder<Metric> builder, const char* name,
                      const char* help) {
    return builder.Name(name).Help(help).Register(*registry);
  }

  std::shared_ptr<prometheus::Registry> registry = std::make_shared<prometheus::Registry>();
  std::shared_ptr<Live> live = std::make_shared<Live>();

  Family<Counter>& operations =
      add(prometheus::BuildCounter(), "huddle_operations_total",
          "Collectives that have ended on this node, once each however many ranks it has.");
  Family<Counter>& bytes = add(prometheus::BuildCounter(), "huddle_operation_bytes_total",
                               "The size of successful collectives: one rank's larger buffer.");
  Family<Histogram>& durations =
      add(prometheus::BuildHistogram(), "huddle_operation_duration_seconds",
          "From when this node's first rank called a collective until it succeeded.");
  Family<Counter>& phases = add(prometheus::BuildCounter(), "huddle_operation_phase_seconds_total",
                                "The time of successful calls, by what it went on.");
  Counter& lane_calls = add(prometheus::BuildCounter(), "huddle_lane_operations_total",
                            "Successful calls that the ranks did among themselves.")
                            .Add({});
  Family<Counter>& reloads = add(prometheus::BuildCounter(), "huddle_config_reloads_total",
                                 "Reloads of the configuration, taken or refused.");
  Family<Counter>& errors = add(prometheus::BuildCounter(), "huddle_errors_total",
                                "Groups that have failed, and calls that were rejected.");
  Gauge& groups =
      add(prometheus::BuildGauge(), "huddle_groups", "Groups with a rank on this node.").Add({});
  Counter& links = add(prometheus::BuildCounter(), "huddle_links_opened_total",
                       "Data links opened to other nodes.")
                       .Add({});
  Family<Counter>& reconnections = add(prometheus::BuildCounter(), "huddle_reconnections_total",
                                       "Connections to peers that have been opened again.");
  Counter& link_reconnections = reconnections.Add({{"connection", "link"}});
  Counter& control_reconnections = reconnections.Add({{"connection", "control"}});
  Counter& strangers = add(prometheus::BuildCounter(), "huddle_strangers_dropped_total",
                           "Connections and control messages dropped for not being a peer's.")
                           .Add({});
  Family<Counter>& gpu_calls =
      add(prometheus::BuildCounter(), "huddle_cuda_calls_total",
          "Ranks' calls on GPU memory, by path: ipc, or why the rank staged the buffers itself.");
  Family<Counter>& gpu_reductions =
      add(prometheus::BuildCounter(), "huddle_cuda_reductions_total",
          "Reductions of GPU memory, done by the kernel or through the host, and why.");
  Counter& gpu_kernels = add(prometheus::BuildCounter(), "huddle_cuda_kernel_runs_total",
                             "Runs of the reduction kernel that have ended on a GPU.")
                             .Add({});
  Family<Counter>& opened_handles =
      add(prometheus::BuildCounter(), "huddle_cuda_handles_opened_total",
          "CUDA IPC handles that helpers have opened, by kind: memory or event.");
  Counter& opened_memory = opened_handles.Add({{"kind", "memory"}});
  Counter& opened_events = opened_handles.Add({{"kind", "event"}});
  Gauge& gpu_allocations = add(prometheus::BuildGauge(), "huddle_cuda_allocations",
                               "GPU allocations that ranks have exported to this daemon.")
                               .Add({});
  Counter& helper_failures = add(prometheus::BuildCounter(), "huddle_cuda_helper_failures_total",
                                 "CUDA helpers that have met a GPU error, died or been frozen.")
                                 .Add({});
  Family<Gauge>& build = add(prometheus::BuildGauge(), "huddle_build_info", "Always 1.");

  /// The series that a successful call updates. They are cached, because finding a series by its
  /// labels takes longer than a small collective does.
  struct Success {
    Counter& operations;
    Counter& bytes;
    Histogram& durations;
    std::array<Counter*, shm::kPhaseNames.size()> phases{};
  };
  std::map<std::tuple<shm::Op, huddle_algorithm, const char*>, Success> successes;

  Success& success_of(shm::Op call, huddle_algorithm choice, std::size_t size_class) {
    const std::string_view size = shm::kSizeClasses[size_class];
    const std::tuple key{call, choice, size.data()};
    if (const auto known = successes.find(key); known != successes.end()) return known->second;
    const std::string op(name(call));
    const std::string algorithm(choice == HUDDLE_ALGORITHM_AUTO ? "none" : shm::name(choice));
    prometheus::Labels labels{{"op", op}, {"size", std::string(size)}, {"algorithm", algorithm}};
    Success made{operations_of(op, "ok"), bytes_of(op), durations.Add(labels, duration_buckets())};
    for (std::size_t i = 0; i < made.phases.size(); ++i) {
      labels["phase"] = shm::kPhaseNames[i];
      made.phases[i] = &phases.Add(labels);
    }
    return successes.emplace(key, made).first->second;
  }

  Counter& operations_of(std::string_view op, std::string_view status) {
    return operations.Add({{"op", std::string(op)}, {"status", std::string(status)}});
  }
  Counter& bytes_of(std::string_view op) { return bytes.Add({{"op", std::string(op)}}); }
  Counter& errors_of(std::string_view cause) { return errors.Add({{"cause", std::string(cause)}}); }
};

// The common series are created at 0, so that Prometheus sees their first event as an increase.
Metrics::Metrics() : catalogue_(std::make_unique<Catalogue>()) {
  Catalogue& all = *catalogue_;
  all.build.Add({{"version", HUDDLE_RELEASE}}).Set(1);
  std::vector<std::string_view> ops{name(shm::Op::kSend), name(shm::Op::kReceive)};
  for (const shm::Traits& collective : shm::all_collectives()) ops.push_back(collective.name);
  for (const std::string_view op : ops) {
    all.operations_of(op, "ok");
    all.bytes_of(op);
  }
  for (const huddle_status status :
       {HUDDLE_ERROR_ARGUMENT, HUDDLE_ERROR_MISMATCH, HUDDLE_ERROR_TIMEOUT, HUDDLE_ERROR_RANK_LOST,
        HUDDLE_ERROR_DAEMON_LOST, HUDDLE_ERROR_ABORTED, HUDDLE_ERROR_QUOTA, HUDDLE_ERROR_DEVICE}) {
    all.errors_of(status_name(status));
  }
  for (const char* status : {"ok", "refused"}) all.reloads.Add({{"status", status}});
}

Metrics::~Metrics() = default;

std::uint16_t Metrics::serve(const std::string& endpoint) {
  struct Server {
    std::shared_ptr<prometheus::Registry> registry;
    std::shared_ptr<Live> live;
    prometheus::Exposer exposer;
  };
  // Each connection occupies a thread, so a client that sends nothing must time out soon.
  static auto* const server = new Server{
      catalogue_->registry, catalogue_->live,
      prometheus::Exposer(std::vector<std::string>{"listening_ports", endpoint, "num_threads", "16",
                                                   "request_timeout_ms", "1000"})};
  // The live series come first, because fetching the daemon's status brings the counters up to
  // date.
  server->exposer.RegisterCollectable(server->live);
  server->exposer.RegisterCollectable(server->registry);
  return static_cast<std::uint16_t>(server->exposer.GetListeningPorts().at(0));
}

void Metrics::set_status_source(Source source) { catalogue_->live->source = std::move(source); }

void Metrics::record(const shm::TraceEntry& call) {
  if (call.status != HUDDLE_OK) return count_failure(call.op, call.status);
  Catalogue::Success& series =
      catalogue_->success_of(call.op, call.algorithm, shm::size_class_of(call.bytes));
  series.operations.Increment();
  series.bytes.Increment(static_cast<double>(call.bytes));
  series.durations.Observe(in_seconds(call.duration));
  for (std::size_t i = 0; i < call.phases.size(); ++i) {
    if (call.phases[i] != 0) series.phases[i]->Increment(in_seconds(call.phases[i]));
  }
}

void Metrics::record_lane_calls(shm::Op op, std::size_t size_class, const shm::CallSums& calls) {
  Catalogue::Success& series = catalogue_->success_of(op, HUDDLE_ALGORITHM_AUTO, size_class);
  series.operations.Increment(static_cast<double>(calls.calls()));
  catalogue_->lane_calls.Increment(static_cast<double>(calls.calls()));
  series.bytes.Increment(static_cast<double>(calls.bytes));
  double seconds = 0;
  for (std::size_t i = 0; i < calls.phases.size(); ++i) {
    series.phases[i]->Increment(in_seconds(calls.phases[i]));
    seconds += in_seconds(calls.phases[i]);
  }
  series.durations.ObserveMultiple({calls.buckets.begin(), calls.buckets.end()}, seconds);
}

void Metrics::count_failure(shm::Op op, huddle_status status) {
  catalogue_->operations_of(name(op), status_name(status)).Increment();
}

void Metrics::count_reload(bool is_taken) {
  catalogue_->reloads.Add({{"status", is_taken ? "ok" : "refused"}}).Increment();
}

void Metrics::count_error(std::string_view cause) { catalogue_->errors_of(cause).Increment(); }

void Metrics::count_link() { catalogue_->links.Increment(); }

void Metrics::count_reconnection(bool is_link) {
  (is_link ? catalogue_->link_reconnections : catalogue_->control_reconnections).Increment();
}

void Metrics::count_stranger() { catalogue_->strangers.Increment(); }

void Metrics::count_gpu_call(shm::Fallback fallback) {
  const std::string path(shm::kGpuPathNames.at(static_cast<std::size_t>(fallback)));
  catalogue_->gpu_calls.Add({{"path", path}}).Increment();
}

void Metrics::count_gpu_reduction(shm::HostReason reason) {
  const std::string name(shm::kHostReasonNames.at(static_cast<std::size_t>(reason)));
  const char* by = reason == shm::HostReason::kNone ? "kernel" : "host";
  catalogue_->gpu_reductions.Add({{"by", by}, {"reason", name}}).Increment();
}

void Metrics::count_gpu_kernel() { catalogue_->gpu_kernels.Increment(); }

void Metrics::count_opened_handle(bool is_event) {
  (is_event ? catalogue_->opened_events : catalogue_->opened_memory).Increment();
}

void Metrics::add_gpu_allocations(int change) { catalogue_->gpu_allocations.Increment(change); }

void Metrics::count_helper_failure() { catalogue_->helper_failures.Increment(); }

void Metrics::set_groups(std::size_t groups) {
  catalogue_->groups.Set(static_cast<double>(groups));
}

}  // namespace huddle::metrics
