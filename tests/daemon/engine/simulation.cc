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

SimulatedNode::SimulatedNode(const Placement& placement, Node node, Random& random, Pipes& pipes)
    : layout_{placement, node},
      routes_(
          *this, {}, make_routes(), [] {}, [this] { return has_aborted_rank_; }),
      matcher_(routes_, scratch_, account_),
      engine_(layout_, matcher_, workers_, scratch_) {
  for (int i = 0; i < placement.nodes(); ++i) {
    const Node other{i};
    if (other == node) continue;
    peers_.try_emplace(other, static_cast<FrameSink&>(*this),
                       MemoryStream(random, pipes[{node, other}], pipes[{other, node}]));
  }
}

// In this simulation, a route token is just the sending node's number.
std::vector<Routes::Route> SimulatedNode::make_routes() const {
  std::vector<Routes::Route> routes(static_cast<std::size_t>(layout_.placement.nodes()));
  for (std::size_t i = 0; i < routes.size(); ++i)
    routes[i] = {token_of(static_cast<Node>(i)), token_of(layout_.node)};
  return routes;
}

void SimulatedNode::write() {
  for (auto& [node, peer] : peers_) peer.link.write_frames(peer.stream);
}

void SimulatedNode::read() {
  for (auto& [node, peer] : peers_) peer.link.read_frames(peer.stream);
}

void SimulatedNode::send(const Token& node, OutgoingFrame frame) {
  peers_.at(node_of(node)).link.queue_frame(std::move(frame));
}

void SimulatedNode::withdraw(const Token& node, const SendWaiter& waiter) {
  peers_.at(node_of(node)).link.withdraw(waiter);
}

std::byte* SimulatedNode::recv_buffer(const FrameHeader& header) {
  return matcher_.recv_buffer(node_of(header.route_token), header);
}

void SimulatedNode::on_recv(const FrameHeader& header) {
  matcher_.on_recv(node_of(header.route_token), header);
}

}  // namespace huddle::daemon
