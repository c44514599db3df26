#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

namespace huddle::diagnosis {

/// The folder in which this process keeps one user's records, one file for each job. Only this
/// process's own user can read it. Several daemons may share it, as on a shared home directory.
class RecordStore {
 public:
  static constexpr std::size_t kMaxRecords = 10;

  explicit RecordStore(uid_t user);

  const std::filesystem::path& folder() const { return folder_; }
  /// The newest comes first.
  std::vector<std::filesystem::path> list() const;

  /// Writes the job's record in one step, and removes the oldest beyond kMaxRecords. If the job has
  /// one already, that stays unless `replaces`. Throws std::exception if it cannot.
  void keep(const std::string& job_id, const std::string& text, bool replaces) const;
  void remove(const std::string& job_id) const;

 private:
  std::vector<std::filesystem::path> all_files() const;

  std::filesystem::path folder_;
};

}  // namespace huddle::diagnosis
