#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "diagnosis/records/record.h"

namespace huddle::diagnosis {

enum class RecordKind { kStuck, kFailed };

/// The folder in which this process keeps one user's records, one file for each job and kind. Only
/// this process's own user can read it. Several daemons may share it, as on a shared home
/// directory.
class RecordStore {
 public:
  static constexpr std::size_t kMaxRecords = 10;

  explicit RecordStore(uid_t user);

  const std::filesystem::path& folder() const { return folder_; }
  /// The newest comes first.
  std::vector<std::filesystem::path> list() const;

  /// Writes the record in one step, and removes the oldest beyond kMaxRecords. It replaces the
  /// job's earlier one, unless that is recent and covers more nodes. Throws std::exception if it
  /// cannot.
  void keep(Record record, RecordKind kind) const;
  void remove(const std::string& job_id, RecordKind kind) const;

 private:
  std::filesystem::path path_of(const std::string& job_id, RecordKind kind) const {
    return folder_ / (job_id + (kind == RecordKind::kStuck ? "-stuck.json" : "-failed.json"));
  }
  std::vector<std::filesystem::path> all_files() const;

  std::filesystem::path folder_;
};

}  // namespace huddle::diagnosis
