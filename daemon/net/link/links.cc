#include "daemon/net/link/links.h"

#include <algorithm>

#include "kernels/copy.h"

namespace huddle::daemon {

const std::shared_ptr<Link>& Links::open(const Token& node) {
  std::shared_ptr<Link>& link = links_[node];
  if (!link) {
    link = std::make_shared<Link>(node, LinkServices{scratch_, completions_, receives_},
                                  first_number_);
    link->report_connections();
  }
  return link;
}

Link* Links::find(const Token& node) const {
  const auto found = links_.find(node);
  return found != links_.end() ? found->second.get() : nullptr;
}

void Links::close(const Token& node) {
  if (const auto closed = links_.extract(node)) {
    first_number_ = std::max(first_number_, closed.mapped()->next_number());
  }
}

LinkState Links::state(const Token& node) const {
  Link* link = find(node);
  return link != nullptr ? link->state() : LinkState();
}

bool Links::has_unacknowledged(const Token& node, const RouteToken& route_token) const {
  Link* link = find(node);
  return link != nullptr && link->has_unacknowledged(route_token);
}

PathEstimate Links::estimate(const Token& node) const {
  Link* link = find(node);
  return link != nullptr ? link->estimate() : PathEstimate();
}

void Links::cancel(Waiter& waiter) {
  waiter.is_cancelled = true;
  receives_.cancel(waiter);
  for (const auto& [node, link] : links_) {
    link->release_sends([&](const Send& it) { return it.waiter.get() == &waiter; });
  }
}

void Links::release_sends(const Token& node, const RouteToken& route_token) {
  Link* link = find(node);
  if (link == nullptr) return;
  link->release_sends([&](const Send& it) { return it.header.route_token == route_token; });
}

bool Links::deliver() {
  if (completions_.empty()) return false;
  // A frame that is matched late completes in the second pass.
  for (int pass = 0; pass < 2 && !completions_.empty(); ++pass) {
    completions_.take(batch_);
    for (Completions::Entry& entry : batch_) std::visit([this](auto& it) { this->on(it); }, entry);
    batch_.clear();
  }
  return true;
}

void Links::on(Completions::Sent& sent) {
  Waiter& waiter = *sent.send.waiter;
  if (!waiter.is_cancelled) waiter.on_complete(sent.send.cookie);
}

void Links::on(Completions::Received& received) {
  const Receive& receive = received.receive;
  if (!received.has_arrived || receive.waiter->is_cancelled) return;
  if (received.elsewhere) {
    const std::span<const std::byte> payload = received.elsewhere.bytes();
    kernels::copy(receive.payload.bytes.data(), payload.data(), payload.size());
    if (receive.then && receive.waiter->are_buffers_intact()) receive.then();
  }
  receive.waiter->on_complete(receive.cookie);
}

void Links::on(Completions::Unmatched& frame) {
  if (!receives_.fill(frame.header, frame.payload)) {
    owner_.on_frame(frame.header, std::move(frame.payload));
  }
}

void Links::on(const Completions::LinkNews& news) {
  Link* link = find(news.node);
  if (link == nullptr) return;
  if (news.concerns_connections) return owner_.tend_connections(news.node);
  link->note_news_taken();
  owner_.on_bytes_received(news.node);
}

}  // namespace huddle::daemon
