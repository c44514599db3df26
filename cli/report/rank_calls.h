#pragma once

#include <map>
#include <vector>

#include "diagnosis/records/record.h"

namespace huddle::cli {

/// A record's calls, arranged by rank for the charts. It holds pointers into the record.
struct RankCalls {
  static constexpr std::size_t kMaxRows = 64;

  /// One rank's part in a call.
  struct Part {
    const diagnosis::Record::Call* call = nullptr;
    std::int64_t start = 0;
    /// When the last of the call's ranks made it, or the other end of a send or a receive did.
    std::int64_t all_in = 0;

    bool has_succeeded() const { return call->status == "ok"; }
  };
  struct Span {
    std::int64_t from = 0;
    std::int64_t to = 0;
  };
  struct Row {
    const diagnosis::Record::Rank* rank = nullptr;
    /// In the order of their ends.
    std::vector<Part> parts;
    /// When another rank was waiting for this one, in calls that succeeded. They do not overlap.
    std::vector<Span> late;
    std::int64_t lateness = 0;
  };

  explicit RankCalls(const diagnosis::Record& record);

  /// In rank order. Of too many ranks, the culprits and the latest are kept.
  std::vector<Row> rows;
};

}  // namespace huddle::cli
