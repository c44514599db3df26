// The report's charts, as SVG with a row for each rank.
#pragma once

#include <string>

#include "cli/report/rank_calls.h"

namespace huddle::cli {

/// The ranks' last calls on a time axis. Beside them is what each rank was doing at the end, since
/// a wait of minutes would not fit on the same axis as calls of milliseconds.
std::string timeline(const diagnosis::Record& record, const RankCalls& calls);

/// For each rank and each stretch of time, the share of it in which others waited for that rank.
std::string heat_map(const diagnosis::Record& record, const RankCalls& calls);

/// Each group's colour, which all groups of the same name share.
std::vector<std::string_view> group_colours(const diagnosis::Record& record);

}  // namespace huddle::cli
