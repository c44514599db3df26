// Fuzzes the control messages that a daemon receives: from anyone, from a peer, and from a peer
// that holds a group's secret.
#include "base/codec.h"
#include "tests/fuzz/fixture.h"

namespace huddle::fuzz {
namespace {

daemon::GroupMessage some_message(FuzzedDataProvider& input) {
  const auto rank = likely<shm::Rank>(input, 3);
  const auto call = likely<std::uint64_t>(input, 3);
  const StatusError cause(likely<huddle_status>(input, 13), "words",
                          likely<std::int32_t>(input, 3));
  switch (input.ConsumeIntegralInRange(0, 12)) {
    case 0:
      return daemon::Ready{input.ConsumeBool()};
    case 1:
      return daemon::Start{};
    case 2:
      return daemon::Ended{call, cause, input.ConsumeBool(), {}, {likely<shm::Node>(input, 3)}};
    case 3:
      return daemon::Left{rank, call, cause, input.ConsumeBool()};
    case 4:
      return daemon::TimeoutQuery{call};
    case 5:
      return daemon::TimeoutReport{
          call, {{rank, call}}, {rank}, false, {}, {likely<shm::Node>(input, 3)}};
    case 6: {
      daemon::ShrinkVote vote{{}, input.ConsumeBool(), input.ConsumeBool()};
      vote.exclusions.resize(likely<std::uint8_t>(input, 3));
      for (auto& it : vote.exclusions)
        it = {likely<shm::Rank>(input, 4), likely<daemon::RankState>(input, 4)};
      vote.is_for_subtree = input.ConsumeBool();
      if (input.ConsumeBool()) vote.refusal = cause;
      vote.timeout_ms = likely<std::int64_t>(input, 100);
      return vote;
    }
    case 7:
      return daemon::Hello{input.ConsumeBool()};
    case 8: {
      daemon::News news{{{rank, likely<daemon::News::Departure::Kind>(input, 3)}}};
      if (input.ConsumeBool()) news.left = {rank, call, cause};
      if (input.ConsumeBool()) news.ended = {call, cause, input.ConsumeBool()};
      return news;
    }
    case 10:
      return daemon::OpenLinks{};
    case 12:
      return daemon::Withdrawal{cause};
    case 11:
      return daemon::Excluded{{rank}, {rank}};
    default:
      return daemon::UnknownGroup{};
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Fixture fixture;
  simulation::Node& node = fixture.nodes[0];
  // The peer's last message was Ready for the fuzzed group, so it has valid credentials to reuse.
  auto envelope = decode<daemon::Envelope>(fixture.nodes[1].port.last_group_message());
  const std::uint64_t last_number = envelope.place.number;
  auto for_group = std::get<daemon::ForGroup>(envelope.message);
  const daemon::Inspector::StatusQuery status_query(node.inspector, {}, 0,
                                                    [](const shm::DaemonStatus&) {});
  fixture.members[0].post_sum(0, 4, likely<std::int64_t>(input, 100));
  fixture.members[1].post_sum(0, 4, Fixture::kTimeoutMs);
  simulation::SimulatedMember candidate(nullptr);
  bool has_asked = false;

  for (int acts = 0; acts < 50 && input.remaining_bytes() != 0; ++acts) {
    const int act = input.ConsumeIntegralInRange(0, 8);
    for_group.message = some_message(input);
    envelope.message = for_group;
    // An unnumbered message is always taken.
    envelope.place = {};
    if (act == 7) {
      const uid_t user = Fixture::account().user();
      envelope.message =
          daemon::ForJob{likely<std::uint64_t>(input, 2), user, user,
                         daemon::SurveyRequest{{{likely<std::uint64_t>(input, 3)}},
                                               likely<daemon::SurveyRequest::Purpose>(input, 4),
                                               envelope.from}};
    } else if (act == 3) {
      envelope.message = daemon::Echo{likely<std::int64_t>(input, 3), input.ConsumeBool(),
                                      likely<std::int64_t>(input, 3)};
    } else if (act == 4) {
      envelope.message = daemon::Goodbye{};
    } else if (act == 5) {
      envelope.message = daemon::Heartbeat{likely<std::int64_t>(input, 3)};
    } else if (act == 6) {
      input.ConsumeBool() ? node.port.reset_a_link() : node.port.reset_a_control_connection();
    }
    if (input.ConsumeBool()) {
      const auto nearby = [&] { return last_number + likely<std::uint64_t>(input, 5) - 2; };
      envelope.place = {nearby(), nearby(), nearby()};
    }
    std::string bytes = encode(envelope);
    if (act == 0) {
      bytes.resize(input.ConsumeIntegralInRange<std::size_t>(0, bytes.size()));
      bytes += input.ConsumeRandomLengthString(200);
    } else if (act == 1 && !std::exchange(has_asked, true)) {
      candidate.shrink(node, Fixture::account(),
                       {fixture.members[0].segment_info.group, shm::Rank{0}, 50});
    } else if (act == 2) {
      fixture.members[input.ConsumeIntegralInRange(0, 1)].depart(
          input.ConsumeBool() ? std::optional(shm::Leave{}) : std::nullopt);
    }
    node.port.owner().on_message(bytes);
    fixture.turn(input.ConsumeIntegralInRange(0, 5));
  }
  fixture.turn(20);
  fixture.check_bystanders();
  candidate.depart(std::nullopt);
  return 0;
}

}  // namespace huddle::fuzz
