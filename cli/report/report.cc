#include "cli/report/report.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "cli/errors.h"
#include "cli/inspect/job_diagnosis.h"
#include "cli/inspect/output_file.h"
#include "cli/report/page.h"
#include "diagnosis/records/record_store.h"

namespace huddle::cli {
namespace {

using diagnosis::Record;
using diagnosis::RecordStore;

struct KeptRecord {
  Record record;
  /// The seconds and nanoseconds of its file's time.
  std::pair<std::int64_t, std::int64_t> written;
};

KeptRecord read_record(const std::string& path, const Descriptor& file) {
  struct stat about {};
  if (!file || fstat(file.get(), &about) != 0) throw system_error("cannot read " + plain(path));
  // An editor may have spread the record over many lines.
  std::string text(std::min<std::size_t>(about.st_size, 16 * Record::kMaxBytes), '\0');
  if (::read(file.get(), text.data(), text.size()) < 0)
    throw system_error("cannot read " + plain(path));
  try {
    return {diagnosis::parse_record(text), {about.st_mtim.tv_sec, about.st_mtim.tv_nsec}};
  } catch (const StatusError& error) {
    throw StatusError(error.status, concat("cannot read ", plain(path), ": ", error.message));
  }
}

Descriptor open_file(const std::string& path) {
  return Descriptor(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

/// Finds the newest record of the wanted job, in this user's own folder and with the daemons that
/// run as other users.
class RecordSearch {
 public:
  explicit RecordSearch(std::string job) : job_(std::move(job)) {}

  void look_in(const RecordStore& store) {
    for (const std::string path : store.list()) {
      if (consider(path, open_file(path))) return;
    }
  }

  void ask(const std::string& socket) {
    DaemonClient daemon(socket);
    for (std::uint32_t place = 0; place < RecordStore::kMaxRecords; ++place) {
      const auto [path, file] = daemon.open_record(place);
      if (!file || consider(path, file)) return;
    }
  }

  std::optional<KeptRecord> newest;

 private:
  /// Returns whether it is of the wanted job.
  bool consider(const std::string& path, const Descriptor& file) {
    try {
      KeptRecord kept = read_record(path, file);
      if (!is_wanted(job_, kept.record.job, kept.record.id)) return false;
      if (!newest || newest->written < kept.written) newest = std::move(kept);
      return true;
    } catch (const StatusError& error) {
      if (unreadable_.insert(path).second) print_error(error.message);
      return false;
    }
  }

  const std::string job_;
  std::set<std::string> unreadable_;
};

Record find_job(const std::string& socket, const ReportSettings& settings) {
  const std::vector<DaemonReport> reports = query_daemons(socket, shm::Inspect::Purpose::kReport);
  JobDiagnoses running = list_jobs(reports);
  std::erase_if(running, [&](const auto& it) {
    return !it->is_running() || settings.wants_failed ||
           !is_wanted(settings.job, it->job.name, it->job.short_id());
  });
  if (running.size() > 1) {
    print_error(fmt::format("{} jobs are running. huddle top lists them, and --job picks another",
                            running.size()));
  }
  if (!running.empty()) {
    Record record = diagnosis::make_record(running.front()->job, /*has_failed=*/false);
    record.was_stuck = running.front()->is_stuck;
    record.state = record.was_stuck ? "stuck" : "running";
    return record;
  }

  const RecordStore store(geteuid());
  RecordSearch search(settings.job);
  search.look_in(store);
  for (const DaemonReport& daemon : reports) {
    if (daemon.error.empty() && !daemon.status.is_private) search.ask(daemon.socket);
  }
  if (search.newest) return std::move(search.newest->record);
  if (!reports.empty()) print_daemon_errors(reports);
  throw std::runtime_error(fmt::format(
      "no job{} is running here, and there is no record of one in {}. Run this on one of the job's "
      "nodes, as its user and with its HOME and XDG_STATE_HOME",
      settings.job.empty() ? "" : " called " + quote(settings.job),
      plain(store.folder().string())));
}

}  // namespace

int report(const std::string& socket, const ReportSettings& settings) {
  const Record record = settings.record.empty()
                            ? find_job(socket, settings)
                            : read_record(settings.record, open_file(settings.record)).record;
  if (const auto path = write_output(settings.output, report_page(record), "report", "html")) {
    const bool is_error_first = !record.was_stuck && !record.error.empty();
    const std::string& cause =
        is_error_first || record.root_cause.empty() ? record.error : record.root_cause.front();
    if (!cause.empty()) print(plain(cause) + '\n');
    print(fmt::format("wrote the report on job {} (id {}, {}) to {}\n", quote(record.job),
                      plain(record.id), plain(record.state), *path));
  }
  return 0;
}

}  // namespace huddle::cli
