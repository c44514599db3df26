#include "cli/bench/sweep.h"

#include <optional>

#include "cli/bench/checked_call.h"
#include "cli/bench/group_ranks.h"
#include "cli/bench/report.h"
#include "cli/errors.h"

namespace huddle::cli {
namespace {

Group join_launched_job() {
  try {
    return Group::join({.name = "bench"});
  } catch (const Error& error) {
    if (error.status() != HUDDLE_ERROR_ARGUMENT) throw;
    throw UsageError(fmt::format("{}\nTo have this command start its own ranks, give it -n RANKS",
                                 error.what()));
  }
}

}  // namespace

int sweep(const BenchSettings& settings) {
  // This is declared first so that it outlives the group, which keeps events in the GPU's context.
  std::optional<RankGpu> gpu;
  Group group = join_launched_job();
  if (settings.device == Device::kCuda) gpu.emplace(group.rank());
  settings.require_root_among(group.size());
  GroupRanks ranks{group};
  std::optional<Report> report;
  if (group.rank() == 0) report.emplace(settings, group.size());

  std::uint64_t wrong = 0;
  for (const std::size_t count : settings.counts(group.size())) {
    CheckedCall trial(group, settings, count, gpu ? &*gpu : nullptr);
    const Timing timing = measure(trial, ranks, settings.flags.warmup, settings.flags.iterations);
    wrong += timing.wrong;
    if (report) report->add(count, timing);
  }
  if (report) {
    report->finish();
    if (wrong != 0) print_error(fmt::format("{} elements were wrong", wrong));
  }
  return wrong == 0 ? 0 : 1;
}

}  // namespace huddle::cli
