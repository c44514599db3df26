// Fuzzes the frames that a peer which holds a group's secret puts on a link: data, signature
// summaries and p2p messages, and the numbers, acknowledgements and commits in their headers.
#include <algorithm>

#include "base/codec.h"
#include "daemon/engine/planner.h"
#include "daemon/keys/route_token.h"
#include "daemon/p2p/messages.h"
#include "tests/fuzz/fixture.h"

namespace huddle::fuzz {
namespace {

using daemon::FrameKind;
using simulation::SimulatedMember;

/// Leaves node 0 waiting in an allreduce, a sparse allreduce, a receive and a send. Sets `sum` to
/// the allreduce's signature.
void start_calls(Fixture& fixture, shm::Signature& sum) {
  for (std::size_t rank = 0; rank < 2; ++rank) {
    SimulatedMember& member = fixture.members[rank];
    member.post_sum(0, 4, Fixture::kTimeoutMs);
    shm::SubmissionEntry sparse = member.submission_queue().entries[0];
    sum = sparse.signature;
    sparse.signature.collective = shm::Collective::kSparseAllreduce;
    sparse.amount = 2;
    member.post(sparse);
    member.post(shm::P2pSubmit{
        .kind = rank == 0 ? shm::P2pSubmit::Kind::kReceive : shm::P2pSubmit::Kind::kSend,
        .id = 1,
        .buffer = {SimulatedMember::kSegment, 4096},
        .peer = 2,
        .dtype = HUDDLE_UINT8,
        .count = 4,
        .timeout_ms = Fixture::kTimeoutMs});
  }
}

std::string some_p2p_message(FuzzedDataProvider& input) {
  const daemon::SendId send{likely<shm::Rank>(input, 3), likely<std::uint64_t>(input, 2)};
  switch (input.ConsumeIntegralInRange(0, 3)) {
    case 0: {
      daemon::Rts rts{send, likely<shm::Rank>(input, 2), 0, HUDDLE_UINT8,
                      likely<std::uint64_t>(input, 5)};
      if (input.ConsumeBool()) rts.payload = input.ConsumeRandomLengthString(8);
      return encode(daemon::P2pMessage(std::move(rts)));
    }
    case 1:
      return encode(daemon::P2pMessage(daemon::Cts{send, likely<std::uint32_t>(input, 3)}));
    case 2:
      return encode(daemon::P2pMessage(daemon::Ack{send}));
    default:
      return encode(daemon::P2pMessage(daemon::RankLeft{send.sender}));
  }
}

/// The summary that a correct node 1 would send for its rank, including its planner's choice.
daemon::SignatureSummary honest_summary(const shm::Signature& signature) {
  using daemon::Node;
  const daemon::GroupLayout layout{daemon::Placement({Node{0}, Node{0}, Node{1}}), Node{1}};
  daemon::NodeCall call{.signature = signature};
  call.buffers.push_back({.shape = {signature, {}, shm::Rank{2}, 3, sizeof(std::uint32_t)}});
  call.summary.add(shm::Rank{2}, signature);
  daemon::Planner(layout).lay_out(call);
  return call.summary;
}

std::string some_payload(FuzzedDataProvider& input, const daemon::FrameHeader& header,
                         shm::Signature signature) {
  std::string payload;
  if (header.kind == FrameKind::kP2pMessage) {
    payload = some_p2p_message(input);
  } else if (header.kind == FrameKind::kSummary) {
    if (header.call == 1) signature.collective = shm::Collective::kSparseAllreduce;
    payload = encode(honest_summary(signature));
  } else {
    payload.resize(input.PickValueInArray({0, 4, 8, 16, 24}));
  }
  while (!payload.empty() && input.ConsumeBool()) {
    payload[input.ConsumeIntegralInRange<std::size_t>(0, payload.size() - 1)] =
        input.ConsumeIntegral<char>();
  }
  return payload;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider input(data, size);
  Fixture fixture;
  shm::Signature sum;
  start_calls(fixture, sum);
  simulation::Node& peer = fixture.nodes[1];
  const daemon::RouteToken route_token = daemon::make_route_token(
      fixture.members[0].segment_info.group, peer.info.id, fixture.nodes[0].info.id);

  bool harms_bystanders = false;
  for (int frames = 0; frames < 50 && input.remaining_bytes() != 0; ++frames) {
    if (input.ConsumeIntegral<std::uint8_t>() == 0xff) {
      // Bytes that are not frames may end the link, as the peer's death would. The bystanders share
      // that link, so they are not checked.
      peer.port.inject(input.ConsumeRemainingBytesAsString());
      fixture.turn(20);
      return 0;
    }
    if (input.ConsumeIntegral<std::uint8_t>() >= 0xf0) peer.port.reset_a_link();
    daemon::FrameHeader header{route_token, likely<std::uint64_t>(input, 2),
                               likely<FrameKind>(input, 8), likely<std::uint32_t>(input, 2),
                               likely<std::uint32_t>(input, 3)};
    std::string payload = some_payload(input, header, sum);
    header.bytes = static_cast<std::uint32_t>(payload.size());
    // A peer that numbers or acknowledges frames wrongly can break its link for all groups.
    if (input.ConsumeIntegral<std::uint8_t>() >= 0xe0) {
      harms_bystanders = true;
      const auto number = [&] {
        return input.ConsumeBool() ? likely<std::uint64_t>(input, 3) : UINT64_MAX - 60 + frames;
      };
      const daemon::WireHeader wire{header,
                                    number(),
                                    number(),
                                    likely<std::uint32_t>(input, 3),
                                    likely<std::uint16_t>(input, 16),
                                    likely<std::uint16_t>(input, 20)};
      peer.port.inject(std::string(reinterpret_cast<const char*>(&wire), sizeof wire) + payload);
    }
    peer.port.transport().send(fixture.nodes[0].info.id, {},
                               {.header = header,
                                .payload = {std::as_writable_bytes(std::span(payload))},
                                .is_bulk = input.ConsumeBool()});
    fixture.turn(input.ConsumeIntegralInRange(0, 3));
  }
  fixture.turn(20);
  if (!harms_bystanders) fixture.check_bystanders();
  return 0;
}

}  // namespace huddle::fuzz
