#include "tests/daemon/engine/simulation.h"

namespace huddle::daemon {
namespace {

constexpr std::size_t kPipeBytes = 600'000;

/// Picks a random length: nothing, a few bytes, part of a frame, or several frames.
std::size_t some_bytes(Random& random) {
  constexpr std::array<std::size_t, 5> kScales{1, 50, 9000, 300'000, 1'000'000};
  return random() % kScales[random() % kScales.size()];
}

Token token_of(Node node) { return {{index(node), 0}}; }
Node node_of(const Token& token) { return static_cast<Node>(token.words[0]); }

}  // namespace

std::size_t MemoryStream::write(std::span<const iovec> parts) {
  const std::size_t before = out_.bytes.size();
  const std::size_t limit = std::min(before + some_bytes(random_), out_.read + kPipeBytes);
  for (const iovec& part : parts) {
    out_.bytes.append(static_cast<const char*>(part.iov_base),
                      std::min(part.iov_len, limit - out_.bytes.size()));
  }
  return out_.bytes.size() - before;
}

std::optional<std::size_t> MemoryStream::read(std::span<const iovec> parts) {
  in_.arrived = std::min(in_.arrived + some_bytes(random_), in_.bytes.size());
  const std::size_t limit = std::min(in_.read + some_bytes(random_), in_.arrived);
  std::size_t total = 0;
  for (const iovec& part : parts) {
    const std::size_t bytes = std::min(part.iov_len, limit - in_.read);
    in_.read += in_.bytes.copy(static_cast<char*>(part.iov_base), bytes, in_.read);
    total += bytes;
  }
  if (in_.read > kPipeBytes) {
    in_.bytes.erase(0, in_.read);
    in_.arrived -= std::exchange(in_.read, 0);
  }
  return total;
}

SimulatedNode::SimulatedNode(const Placement& placement, Node node, Random& random, Pipes& pipes,
                             Duration round_trip)
    : layout_{placement, node},
      random_(random),
      pipes_(pipes),
      timing_{.shortest_round_trip = round_trip},
      routes_(
          links_, {}, *this, [] {}, [this] { return has_aborted_rank_; }),
      matcher_(routes_, account_),
      engine_(layout_, matcher_, workers_, scratch_) {
  // In this simulation, a route token is just the sending node's number.
  for (int other = 0; other < placement.nodes(); ++other) {
    const Token token = token_of(Node{other});
    table_.push_back({token, token_of(node), token, &timing_});
    if (Node{other} != node) others_.push_back(Node{other});
  }
}

void SimulatedNode::connect(Node other, std::uint8_t ordinal) {
  const std::shared_ptr<Link>& link = links_.open(token_of(other));
  const Slot slot{.ordinal = ordinal};
  // On a short path, large payloads are sent without a copy.
  link->note_round_trip(slot, {});
  connections_.erase({other, ordinal});
  connections_.try_emplace({other, ordinal}, link, slot);
}

MemoryStream SimulatedNode::stream_to(const std::pair<Node, std::uint8_t>& end) {
  const auto& [other, ordinal] = end;
  return {random_, pipes_[{layout_.node, other, ordinal}], pipes_[{other, layout_.node, ordinal}]};
}

void SimulatedNode::write() {
  links_.note_engines_ran();
  for (auto& [end, connection] : connections_) {
    MemoryStream stream = stream_to(end);
    connection.write(stream);
  }
}

void SimulatedNode::read() {
  for (auto& [end, connection] : connections_) {
    MemoryStream stream = stream_to(end);
    connection.read(stream);
  }
  links_.deliver();
}

void SimulatedNode::on_frame(const FrameHeader& header, ScratchPool::Lease payload) {
  matcher_.on_frame(node_of(header.route_token), header, std::move(payload));
}

}  // namespace huddle::daemon
