// Fuzzes what ranks write to the control segment: submission entries, lists of counts, sends and
// receives, the lane, and arbitrary bytes.
#include <cstring>

#include "tests/fuzz/fixture.h"

namespace huddle::fuzz {
namespace {

using simulation::SimulatedMember;

std::uint64_t some_count(FuzzedDataProvider& input) {
  return likely<std::uint64_t>(input, 5) << 7 * input.ConsumeIntegralInRange(0, 2);
}

shm::BufferRef some_buffer(FuzzedDataProvider& input) {
  return {likely<std::uint64_t>(input, 2), some_count(input)};
}

shm::SubmissionEntry some_entry(FuzzedDataProvider& input, std::vector<std::uint64_t>& list) {
  shm::SubmissionEntry entry{};
  shm::Signature& signature = entry.signature;
  signature.collective = likely<shm::Collective>(input, 10);
  signature.form = likely<shm::CountForm>(input, 3);
  signature.dtype = static_cast<huddle_dtype>(likely<std::uint8_t>(input, 13) + 1);
  signature.op = static_cast<huddle_op>(likely<std::uint8_t>(input, 9) + 1);
  signature.root = likely<std::int32_t>(input, 3);
  signature.count = signature.form == shm::CountForm::kUneven ? 0 : some_count(input);
  if (input.ConsumeBool()) {
    signature.choice = {likely<huddle_algorithm>(input, 11), likely<std::int32_t>(input, 4)};
  }
  list.resize(signature.form == shm::CountForm::kUneven ? input.PickValueInArray({3, 6}) : 0);
  for (std::uint64_t& count : list) count = some_count(input);
  signature.list_size = static_cast<std::uint32_t>(list.size());
  entry.in = some_buffer(input);
  entry.out = some_buffer(input);
  entry.amount = likely<std::uint64_t>(input, 4);
  entry.scale = static_cast<double>(likely<std::int64_t>(input, 3)) / 2;
  entry.timeout_ms = likely<std::int64_t>(input, 240);
  entry.first_slot = likely<std::uint64_t>(input, 4);
  if (input.ConsumeBool()) entry.lane_state = likely<shm::LaneState>(input, 4);
  return entry;
}

shm::P2pSubmit some_p2p_submit(FuzzedDataProvider& input) {
  shm::P2pSubmit submit{likely<shm::P2pSubmit::Kind>(input, 5),
                        likely<std::uint32_t>(input, 8),
                        likely<std::uint64_t>(input, 8),
                        some_buffer(input),
                        likely<std::int32_t>(input, 3),
                        static_cast<huddle_dtype>(likely<std::uint8_t>(input, 2) + 3),
                        some_count(input),
                        likely<std::int64_t>(input, 2),
                        likely<std::int64_t>(input, 240)};
  submit.is_awaited = likely<std::uint8_t>(input, 2);
  submit.route = likely<shm::P2pSubmit::Route>(input, 4);
  submit.is_matched = likely<std::uint8_t>(input, 2);
  submit.wants_answer = likely<std::uint8_t>(input, 2);
  submit.send = likely<std::uint16_t>(input, 8);
  submit.posted = likely<std::int64_t>(input, 2);
  submit.written = likely<std::int64_t>(input, 2);
  return submit;
}

void scribble(FuzzedDataProvider& input, void* memory, std::size_t size) {
  const auto offset = input.ConsumeIntegralInRange<std::size_t>(0, size - 1);
  input.ConsumeData(static_cast<char*>(memory) + offset, std::min<std::size_t>(8, size - offset));
}

void misuse_lane(FuzzedDataProvider& input, SimulatedMember& member) {
  if (!member.control_segment->has_lane()) return;
  shm::LaneArea& area = member.control_segment->lane_area(member.segment_info.local_rank);
  shm::LaneProgress& progress =
      member.control_segment->lane_progress(member.segment_info.local_rank);
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
      area.finished = member.posted - 1 + likely<std::uint64_t>(input, 4);
      break;
    case 1:
      progress.chunks[input.ConsumeIntegralInRange(0, 2)] = likely<std::uint64_t>(input, 4);
      progress.moved = likely<std::int64_t>(input, 2);
      break;
    case 2:
      scribble(input, &area.timing_ring[input.ConsumeIntegralInRange(0, 3)],
               sizeof area.timing_ring[0]);
      break;
    default:
      scribble(input,
               &member.control_segment->lane_header(member.segment_info.local_rank,
                                                    likely<std::uint64_t>(input, 4)),
               sizeof(shm::LaneHeader));
      scribble(input, &area, sizeof area);
  }
  member.ring();
}

void misuse_p2p_lane(FuzzedDataProvider& input, SimulatedMember& member) {
  if (!member.control_segment->has_p2p_lane()) return;
  shm::P2pArea& area = member.control_segment->p2p_area(member.segment_info.local_rank);
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0:
      area.recorded = likely<std::uint64_t>(input, 4);
      area.has_work = likely<std::uint32_t>(input, 2);
      area.polled = likely<std::int64_t>(input, 2);
      break;
    case 1:
      scribble(input, area.records.data(), 4 * sizeof area.records[0]);
      break;
    case 2:
      scribble(input, &area.sums, sizeof area.sums);
      break;
    default:
      const auto id = likely<std::uint64_t>(input, 8);
      area.claims[shm::request_slot(id)] = id;
  }
  member.ring();
}

void act(FuzzedDataProvider& input, Fixture& fixture, shm::SubmissionEntry& entry,
         std::vector<std::uint64_t>& list) {
  const auto post = [&](SimulatedMember& member) {
    std::copy(list.begin(), list.end(),
              member.control_segment->list(member.segment_info.local_rank, member.posted));
    member.post(entry);
  };
  SimulatedMember& member = fixture.members[input.ConsumeIntegralInRange(0, 2)];
  switch (input.ConsumeIntegralInRange(0, 12)) {
    case 0:
      entry = some_entry(input, list);
      [[fallthrough]];
    case 1:
      for (SimulatedMember& each : fixture.members) post(each);
      return;
    case 2:
      entry.in = some_buffer(input);
      if (!list.empty())
        list[input.ConsumeIntegralInRange<std::size_t>(0, list.size() - 1)] = some_count(input);
      return post(member);
    case 3:
      return scribble(input, &entry, sizeof entry);
    case 4:
      return member.post(some_p2p_submit(input));
    case 5:
      for (SimulatedMember& each : fixture.members)
        each.submission_queue().slots_filled = likely<std::uint64_t>(input, 16);
      return member.ring();
    case 6:
      scribble(input, &member.submission_queue(), sizeof(shm::SubmissionQueue));
      return member.ring();
    case 7:
      scribble(input, &member.completion_queue(),
               offsetof(shm::CompletionQueue, collectives_error));
      return member.ring();
    case 8:
    case 9:
      return misuse_lane(input, member);
    case 12:
      return misuse_p2p_lane(input, member);
    default:
      return fixture.turn(3);
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Fixture fixture(input.ConsumeBool() ? 1 : 0);
  shm::SubmissionEntry entry{};
  std::vector<std::uint64_t> list;
  for (int acts = 0; acts < 100 && input.remaining_bytes() != 0; ++acts)
    act(input, fixture, entry, list);
  fixture.turn(20);
  fixture.check_bystanders();
  return 0;
}

}  // namespace huddle::fuzz
