#include "diagnosis/explanation.h"

#include <algorithm>

#include "diagnosis/format.h"

namespace huddle::diagnosis {
namespace {

using Culprit = RootCause::Culprit;
using Fault = WaitGraph::Fault;

constexpr std::size_t kMaxLinesOfAKind = 4;

std::string in_its_group(const GroupCall& call) { return format_call(call, call.group); }

/// The same for a call that another rank makes.
std::string as_made_by(const Culprit& culprit) {
  const std::string call = in_its_group(culprit.call);
  return is_p2p(culprit.call.op) ? fmt::format("rank {}'s {}", culprit.waiter, call) : call;
}

std::string what_is_missing(const Culprit& culprit) {
  const GroupCall& call = culprit.call;
  if (call.op == shm::Op::kJoin) return "not joined group " + quote(call.group);
  if (!is_p2p(call.op)) return "not called " + in_its_group(call);
  return fmt::format("not {} rank {} with tag {} in group {}",
                     call.op == shm::Op::kSend ? "received from" : "sent to", culprit.waiter,
                     call.tag, quote(call.group));
}

bool is_alike(const Culprit& one, const Culprit& other) {
  return one.fault == other.fault && one.call.op == other.call.op &&
         one.call.number == other.call.number && one.call.group_id == other.call.group_id &&
         one.waiter == other.waiter;
}

/// What some culprits have done, who are all like the first.
std::string describe_fault(const JobIndex& index, const std::vector<const Culprit*>& culprits) {
  const Culprit& first = *culprits.front();
  const std::string who =
      list_ranks(culprits.size(), [&](std::size_t i) { return index.describe(culprits[i]->rank); });
  const bool is_one = culprits.size() == 1;
  const char* has = is_one ? "has" : "have";
  const char* is = is_one ? "is" : "are";
  switch (first.fault) {
    case Fault::kSilentNode:
      return fmt::format("{} {} on a silent node, whose daemon does not answer in {}", who, is,
                         as_made_by(first));
    case Fault::kSilentLink:
      return fmt::format("{} {} behind a silent link from rank {}, and no data passes in {}", who,
                         is, first.waiter, as_made_by(first));
    case Fault::kGone:
      return fmt::format("{} {} gone, and {} {}", who, has, has, what_is_missing(first));
    case Fault::kStalled:
      return fmt::format("{} {} stopped in the middle of {}", who, has, as_made_by(first));
    case Fault::kAwaitsGpu:
      return fmt::format("{} {} waiting for a GPU in {}", who, is, as_made_by(first));
    case Fault::kUnderWay:
      return fmt::format("no rank is missing, but {} is still moving its data", as_made_by(first));
    case Fault::kAbsent:
      break;
  }
  return fmt::format("{} {} {}", who, has, what_is_missing(first));
}

std::string describe_process(const JobIndex& index, const Culprit& culprit) {
  const JobIndex::Rank* rank = index.find(culprit.rank);
  if (rank == nullptr || rank->places.empty() || culprit.fault == Fault::kUnderWay) return "";
  const std::string_view state = state_of(*rank->process);
  const std::string last = rank->last
                               ? fmt::format("last call was {}, {} ago", in_its_group(*rank->last),
                                             format_time(rank->last->age))
                               : "first call is still to come";
  if (state == "unknown") return fmt::format("rank {}'s {}", culprit.rank, last);
  return fmt::format("rank {} is {}, and its {}", culprit.rank, state, last);
}

std::string describe_cycle(const JobIndex& index, const std::vector<Culprit>& cycle) {
  std::string text = "a cycle";
  for (std::size_t i = 0; i < std::min(cycle.size(), kMaxLinesOfAKind); ++i) {
    const Culprit& next = cycle[i];
    const shm::Op op = next.call.op;
    text += fmt::format("{} {} waits in {}, which rank {} has not {}", i == 0 ? ":" : ";",
                        index.describe(next.waiter), in_its_group(next.call), next.rank,
                        op == shm::Op::kJoin   ? "joined"
                        : !is_p2p(op)          ? "called"
                        : op == shm::Op::kSend ? "received"
                                               : "sent");
  }
  if (cycle.size() <= kMaxLinesOfAKind) return text;
  return fmt::format("{}; and so on round {} ranks", text, cycle.size());
}

void add_victims(const std::vector<RootCause::Victim>& victims, std::vector<std::string>& lines) {
  // The victims of one call follow each other.
  std::size_t first = 0;
  for (std::size_t shown = 0; first < victims.size() && shown < kMaxLinesOfAKind; ++shown) {
    const RootCause::Victim& victim = victims[first];
    const std::string call = in_its_group(victim.call);
    std::vector<std::int32_t> ranks;
    for (; first < victims.size() && victims[first].waits_for == victim.waits_for &&
           in_its_group(victims[first].call) == call;
         ++first) {
      ranks.push_back(victims[first].rank);
    }
    lines.push_back(ranks.size() == 1 ? fmt::format("victim: rank {} waits for rank {} in {}",
                                                    victim.rank, victim.waits_for, call)
                                      : fmt::format("victims: ranks {} wait for rank {} in {}",
                                                    format_ranks(ranks), victim.waits_for, call));
  }
  if (first < victims.size())
    lines.push_back("and " + counted(victims.size() - first, "more victim"));
}

}  // namespace

Explanation::Explanation(const JobIndex& index, const RootCause& cause) {
  if (cause.is_cycle) {
    summary = describe_cycle(index, cause.culprits);
    if (const Culprit& first = cause.culprits.front(); cause.is_first_in_background) {
      details.push_back(
          fmt::format("rank {} waits only on another thread or for a callback, so its program may "
                      "be held up by something else",
                      first.rank));
      if (std::string line = describe_process(index, first); !line.empty())
        details.push_back(std::move(line));
    }
    add_victims(cause.victims, details);
    return;
  }
  std::vector<const Culprit*> alike;
  for (const Culprit& each : cause.culprits) {
    if (is_alike(each, cause.culprits.front())) alike.push_back(&each);
  }
  summary = describe_fault(index, alike);
  culprit = describe_process(index, cause.culprits.front());

  const std::size_t shown = std::min(cause.culprits.size(), kMaxLinesOfAKind);
  for (std::size_t i = 0; i < shown; ++i) {
    const Culprit& each = cause.culprits[i];
    if (!is_alike(each, cause.culprits.front())) {
      details.push_back("also: " + describe_fault(index, {&each}));
    }
    if (std::string line = describe_process(index, each); !line.empty()) {
      details.push_back(std::move(line));
    }
  }
  if (shown < cause.culprits.size()) {
    details.push_back("and " + counted(cause.culprits.size() - shown, "more culprit"));
  }
  add_victims(cause.victims, details);
}

std::string_view state_of(const shm::JobRank& process) {
  if (process.is_gone) return "gone";
  switch (process.state) {
    case ProcessState::kAsleep:
      return "asleep";
    case ProcessState::kComputing:
      return "computing";
    case ProcessState::kInDiskWait:
      return "in disk wait";
    case ProcessState::kStopped:
      return "stopped";
    default:
      return "unknown";
  }
}

std::string format_root_cause(const shm::JobInfo& job, const JobIndex& index,
                              const RootCause& cause) {
  const Explanation explanation(index, cause);
  std::string text = job.has_waited(Duration(cause.waited), explanation.summary);
  for (const std::string& line : explanation.details) text += "\n  " + line;
  return text;
}

}  // namespace huddle::diagnosis
