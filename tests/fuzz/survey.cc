// Fuzzes what is made of a survey, in which other nodes may have said anything.
#include "diagnosis/explanation.h"
#include "diagnosis/records/record.h"
#include "tests/fuzz/fixture.h"

namespace huddle::fuzz {
namespace {

constexpr int kRanks = 4;

std::int64_t some_time(FuzzedDataProvider& input) {
  const auto time = likely<std::int64_t>(input, 8);
  return time >= 0 && time < 8 ? time * 200'000'000 : time;
}

shm::AgedCallInfo some_call(FuzzedDataProvider& input) {
  return {
      {static_cast<shm::Op>(input.ConsumeIntegralInRange(-3, 1)), likely<std::uint64_t>(input, 2),
       likely<std::int32_t>(input, kRanks), likely<std::int64_t>(input, 2)},
      some_time(input)};
}

shm::RankStatus some_rank(FuzzedDataProvider& input, int rank) {
  shm::RankStatus status{.rank = shm::Rank{rank},
                         .is_gone = likely<int>(input, 8) == 7,
                         .is_stalled = likely<int>(input, 8) == 7,
                         .collectives = likely<std::uint64_t>(input, 3),
                         .last = some_call(input),
                         .waiter = likely<shm::Waiter>(input, 3)};
  for (int waits = input.ConsumeIntegralInRange(0, 2); waits > 0; --waits) {
    status.waits.push_back({some_call(input), likely<shm::Wait::Stage>(input, 4)});
    if (likely<int>(input, 4) == 3) status.waits.back().since_failure = some_time(input);
  }
  return status;
}

shm::GroupPart some_part(FuzzedDataProvider& input, const shm::JobNode& node) {
  shm::GroupPart part{{.id = concat(likely<int>(input, 2)), .size = kRanks}};
  if (likely<int>(input, 8) == 7) part.size = likely<std::uint32_t>(input, kRanks);
  if (likely<int>(input, 8) == 7) part.global_ranks = {likely<int>(input, kRanks), 0};
  part.state = static_cast<shm::GroupSummary::State>(input.ConsumeIntegralInRange(0, 3));
  for (const shm::JobRank& rank : node.ranks)
    part.view.ranks.push_back(some_rank(input, rank.rank));
  part.recent_waits = {some_time(input),
                       some_time(input),
                       some_time(input),
                       {{some_time(input), some_time(input)}},
                       shm::Straggler{{likely<shm::Rank>(input, kRanks), some_time(input),
                                       likely<std::uint64_t>(input, 9)},
                                      9,
                                      some_time(input)}};
  const shm::AgedCallInfo call = some_call(input);
  part.trace = {{static_cast<const shm::CallInfo&>(call),
                 some_time(input),
                 some_time(input),
                 {some_time(input)}}};
  part.arrivals = {some_time(input)};
  return part;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  shm::JobStatus job;
  for (int first = 0; first < kRanks; first += 2) {
    shm::JobNode& node = job.nodes.emplace_back();
    node.id.words[0] = first;
    node.presence = likely<shm::JobNode::Presence>(input, 3);
    node.ranks = {{first}, {likely<int>(input, 8) == 7 ? likely<int>(input, kRanks) : first + 1}};
    node.ranks.front().state = likely<ProcessState>(input, 5);
    if (likely<int>(input, 8) == 7) {
      node.ranks.front().join = {"", some_time(input), {likely<int>(input, kRanks)}};
    }
    node.failures = {{{likely<huddle_status>(input, 13), "words", likely<int>(input, kRanks)},
                      some_time(input),
                      {likely<int>(input, kRanks)}}};
    if (likely<int>(input, 8) == 7) node.silent_links.emplace_back();
    for (int groups = 0; groups < 2; ++groups) node.groups.push_back(some_part(input, node));
  }
  const diagnosis::JobIndex index(job);
  if (const auto cause = find_root_cause_in(index, "0")) format_root_cause(job, index, *cause);
  // Whatever a daemon writes, the command must be able to read.
  diagnosis::parse_record(to_json(diagnosis::make_record(job, input.ConsumeBool())));
  return 0;
}

}  // namespace huddle::fuzz
