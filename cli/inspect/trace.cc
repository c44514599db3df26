#include "cli/inspect/trace.h"

#include <algorithm>
#include <map>

#include "cli/errors.h"
#include "cli/inspect/daemons.h"
#include "cli/inspect/output_file.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using shm::TraceEntry;

/// plain() leaves no control characters, so only quotes and backslashes need escaping.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char c : plain(text)) {
    if (c == '"' || c == '\\') json += '\\';
    json += c;
  }
  return json + '"';
}

std::string microseconds(std::int64_t nanoseconds) {
  return fmt::format("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000);
}

/// Builds a Chrome trace. Each group on each node appears as a process, and its calls as slices on
/// that process's tracks.
class Timeline {
 public:
  /// `origin` is a Unix time. Timestamps are relative to it, since a double cannot hold a Unix time
  /// to the nanosecond.
  explicit Timeline(std::int64_t origin) : origin_(origin) {}

  void add(const shm::DaemonStatus& daemon, const shm::GroupStatus& group) {
    ++process_;
    tracks_.clear();
    label("process_name", 0,
          fmt::format("{} ({}) on {} ({}) in job {} ({})", group.name, group.id, daemon.host,
                      daemon.id.hex().substr(0, 12), group.job.name, group.job.short_id()));
    std::vector<TraceEntry> entries = group.trace;
    std::ranges::stable_sort(entries, {}, &TraceEntry::start);
    for (TraceEntry& entry : entries) {
      entry.start += daemon.epoch - origin_;
      add(entry, group);
    }
  }

  std::string finish() const {
    return fmt::format(
        R"({{"displayTimeUnit":"ns","metadata":{{"huddle_trace_format":1,"unix_time_ns":"{}"}},"traceEvents":[{}
]}}
)",
        origin_, events_);
  }

 private:
  struct Track {
    int id;
    std::int64_t free_from;
  };

  void event(const std::string& fields, int track) {
    events_ += fmt::format(R"({}{{{},"pid":{},"tid":{}}})", events_.empty() ? "\n" : ",\n", fields,
                           process_, track);
  }

  void label(const char* kind, int track, const std::string& text) {
    event(fmt::format(R"("ph":"M","name":"{}","args":{{"name":{}}})", kind, json_string(text)),
          track);
  }

  void slice(int track, std::string_view name, std::string_view category, std::int64_t start,
             std::int64_t duration, const std::string& arguments) {
    event(fmt::format(R"("ph":"X","name":"{}","cat":"{}","ts":{},"dur":{},"args":{{{}}})", name,
                      category, microseconds(start), microseconds(duration), arguments),
          track);
  }

  /// The slices of a track must nest, so calls that overlap go on separate tracks.
  int track_for(const TraceEntry& entry, const shm::GroupStatus& group) {
    const std::int32_t owner = is_p2p(entry.op) ? entry.rank : kNobody;
    std::vector<Track>& tracks = tracks_[owner];
    auto track = std::ranges::find_if(tracks, [&](auto& it) { return it.free_from < entry.start; });
    if (track == tracks.end()) {
      track = tracks.insert(track, {++last_track_});
      label("thread_name", track->id,
            owner < 0 ? "collectives" : fmt::format("rank {}", group.global_rank(owner)));
    }
    track->free_from = entry.start + entry.duration;
    return track->id;
  }

  void add(const TraceEntry& entry, const shm::GroupStatus& group) {
    const std::string& cause = group.cause;
    const bool is_pending = entry.status == HUDDLE_PENDING;
    std::string arguments =
        fmt::format(R"("status":"{}","bytes":{})",
                    is_pending ? "pending" : status_name(entry.status), entry.bytes);
    if (is_p2p(entry.op)) {
      arguments += fmt::format(R"(,"peer":{},"global_peer":{},"tag":{})", entry.peer,
                               group.global_rank(entry.peer), entry.tag);
    } else {
      arguments += fmt::format(R"(,"number":{})", entry.number + 1);
    }
    if (!is_p2p(entry.op) && entry.rank != kNobody) {
      arguments +=
          fmt::format(R"(,"last_rank":{},"last_global_rank":{},"lateness_us":{})", entry.rank,
                      group.global_rank(entry.rank), microseconds(entry.lateness));
    }
    if (entry.algorithm != HUDDLE_ALGORITHM_AUTO) {
      arguments += fmt::format(R"(,"algorithm":"{}")", shm::name(entry.algorithm));
    }
    const bool was_rejected = entry.status == HUDDLE_ERROR_ARGUMENT;
    if (entry.status != HUDDLE_OK && !was_rejected && !cause.empty()) {
      arguments += R"(,"cause":)" + json_string(cause);
    }
    const int track = track_for(entry, group);
    slice(track, name(entry.op), is_failure(entry.status) ? "failed" : "call", entry.start,
          entry.duration, arguments);
    std::int64_t start = entry.start;
    for (std::size_t i = 0; i < entry.phases.size(); start += entry.phases[i++]) {
      if (entry.phases[i] != 0)
        slice(track, shm::kPhaseNames[i], "phase", start, entry.phases[i], "");
    }
  }

  const std::int64_t origin_;
  std::string events_;
  int process_ = 0;
  /// Track ids start above all process ids, since a thread with its process's id would name it.
  int last_track_ = 1'000'000;
  /// Sends and receives are keyed by rank, and collectives by kNobody.
  std::map<std::int32_t, std::vector<Track>> tracks_;
};

}  // namespace

int trace(const std::string& socket, const TraceSettings& settings) {
  std::vector<DaemonReport> reports = query_daemons(socket, shm::Inspect::Purpose::kTrace);
  const int code = print_daemon_errors(reports);
  if (std::ranges::none_of(reports, [](auto& it) { return it.error.empty(); })) return code;

  std::int64_t origin = std::chrono::system_clock::now().time_since_epoch().count();
  std::size_t calls = 0;
  std::size_t groups = 0;
  for (DaemonReport& report : reports) {
    std::erase_if(report.status.groups, [&](const shm::GroupStatus& it) {
      return !is_wanted(settings.group, it.name, it.id) ||
             !is_wanted(settings.job, it.job.name, it.job.short_id());
    });
    for (const shm::GroupStatus& group : report.status.groups) {
      ++groups;
      calls += group.trace.size();
      for (const TraceEntry& entry : group.trace) {
        origin = std::min(origin, entry.start + report.status.epoch);
      }
    }
  }
  if (groups == 0 && !(settings.group + settings.job).empty()) {
    const bool has_both = !settings.group.empty() && !settings.job.empty();
    throw std::runtime_error(fmt::format(
        "there is no {}{}{}. huddle status lists them",
        settings.group.empty() ? "" : "group " + quote(settings.group), has_both ? " in " : "",
        settings.job.empty() ? "" : "job " + quote(settings.job)));
  }
  Timeline timeline(origin);
  for (const DaemonReport& report : reports) {
    for (const auto& group : report.status.groups) timeline.add(report.status, group);
  }

  if (const auto path = write_output(settings.output, timeline.finish(), "trace", "json")) {
    print(fmt::format("wrote {} of {} to {}, which Perfetto opens\n", counted(calls, "call"),
                      counted(groups, "group"), *path));
  }
  return code;
}

}  // namespace huddle::cli
