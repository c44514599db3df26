#include "diagnosis/records/record_store.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/descriptor.h"
#include "base/environment.h"
#include "base/token.h"

namespace huddle::diagnosis {
namespace {

namespace fs = std::filesystem;

/// As the XDG Base Directory Specification defines it.
fs::path state_home() {
  if (fs::path named = environment_variable("XDG_STATE_HOME"); named.is_absolute()) return named;
  fs::path home = environment_variable("HOME");
  if (!home.is_absolute()) {
    passwd entry{};
    passwd* found = nullptr;
    std::array<char, 4096> strings{};
    getpwuid_r(geteuid(), &entry, strings.data(), strings.size(), &found);
    home = found != nullptr ? found->pw_dir : "/nonexistent";
  }
  return home / ".local/state";
}

void make_private_folders(const fs::path& folder) {
  if (fs::exists(folder)) return;
  make_private_folders(folder.parent_path());
  if (mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) {
    throw system_error("cannot create " + folder.string());
  }
}

/// Keeps other daemons out, where the file system allows. It does not wait long for one that hangs.
Descriptor lock_folder(const fs::path& folder) {
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  const Time deadline = Clock::now() + std::chrono::seconds(1);
  for (Backoff backoff; flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
                        backoff.pause(deadline);) {
  }
  return lock;
}

/// Whether another node has just written a record that has the calls of more nodes.
bool has_fuller_record(const fs::path& path, std::size_t missing_hosts) {
  constexpr std::chrono::seconds kSameFailureWithin{30};
  std::error_code absent;
  const fs::file_time_type written = fs::last_write_time(path, absent);
  if (missing_hosts == 0 || absent ||
      written < fs::file_time_type::clock::now() - kSameFailureWithin) {
    return false;
  }
  try {
    return parse_record(contents_of(path)).missing_hosts.size() < missing_hosts;
  } catch (const StatusError&) {
    return false;
  }
}

}  // namespace

RecordStore::RecordStore(uid_t user)
    : folder_(state_home() / "huddle" / (user == geteuid() ? "jobs" : concat("jobs-of-", user))) {}

std::vector<fs::path> RecordStore::all_files() const {
  std::vector<std::pair<fs::file_time_type, fs::path>> dated;
  std::error_code failure;
  for (fs::directory_iterator it(folder_, failure), end; !failure && it != end;
       it.increment(failure)) {
    // Another daemon may have just removed it, and then it counts as the oldest.
    std::error_code gone;
    dated.emplace_back(it->last_write_time(gone), it->path());
  }
  std::ranges::sort(dated, std::greater());
  std::vector<fs::path> files;
  files.reserve(dated.size());
  for (auto& [time, file] : dated) files.push_back(std::move(file));
  return files;
}

std::vector<fs::path> RecordStore::list() const {
  std::vector<fs::path> files = all_files();
  std::erase_if(files, [](const fs::path& it) { return it.extension() != ".json"; });
  return files;
}

void RecordStore::keep(Record record, RecordKind kind) const {
  const fs::path path = path_of(record.id, kind);
  const std::size_t missing = record.missing_hosts.size();
  const std::string text = to_json(std::move(record));
  make_private_folders(folder_);
  const Descriptor lock = lock_folder(folder_);
  if (has_fuller_record(path, missing)) return;

  const fs::path draft = folder_ / (Token::random().hex() + ".draft");
  const std::string action = "cannot write " + path.string();
  const Descriptor file(::open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600),
                        action);
  // A write to a file is short only if there is no room.
  errno = ENOSPC;
  const bool is_written = ::write(file.get(), text.data(), text.size()) == std::ssize(text);
  // Records are ordered by their files' times, which the kernel would round to its tick.
  std::error_code unchanged;
  if (is_written) fs::last_write_time(draft, fs::file_time_type::clock::now(), unchanged);
  if (!is_written || rename(draft.c_str(), path.c_str()) != 0) {
    const int code = errno;
    unlink(draft.c_str());
    throw system_error(action, code);
  }

  // A draft that is older than all of the records was left by a daemon that was killed.
  std::size_t newer = 0;
  for (const fs::path& each : all_files()) {
    const bool is_record = each.extension() == ".json";
    if (newer >= kMaxRecords && (is_record || each.extension() == ".draft")) unlink(each.c_str());
    newer += is_record ? 1 : 0;
  }
}

void RecordStore::remove(const std::string& job_id, RecordKind kind) const {
  unlink(path_of(job_id, kind).c_str());
}

}  // namespace huddle::diagnosis
