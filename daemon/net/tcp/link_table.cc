#include "daemon/net/tcp/link_table.h"

#include <sys/epoll.h>

#include <algorithm>

#include "daemon/runtime/fd_budget.h"

namespace huddle::daemon {

LinkTable::LinkTable(EventLoop& loop, const Token& self, const Timeouts& timeouts,
                     const std::optional<ClusterKey>& key, LinkOwner& owner)
    : loop_(loop), self_(self), timeouts_(timeouts), owner_(owner) {
  if (key) tls_.emplace(*key);
}

void LinkTable::accept_from(Descriptor listener) {
  acceptors_.emplace_back(
      loop_, std::move(listener), [this](Descriptor socket) { accept(std::move(socket)); },
      [this](Descriptor) { owner_.stranger_dropped(system_error("cannot accept it", EMFILE)); });
}

LinkTable::Entry& LinkTable::entry(const Token& node) {
  return entries_.try_emplace(node, node, owner_).first->second;
}

LinkState LinkTable::state(const Token& node) const {
  const auto found = entries_.find(node);
  return found != entries_.end() ? found->second.link.state() : LinkState();
}

bool LinkTable::has_unacknowledged(const Token& node, const RouteToken& route_token) const {
  const auto found = entries_.find(node);
  return found != entries_.end() && found->second.link.has_unacknowledged(route_token);
}

void LinkTable::ping(const Token& node) {
  Entry& link = entry(node);
  if (link.stream) link.link.note_round_trip(link.stream->round_trip());
  link.link.ping();
  schedule(link);
}

void LinkTable::send(const Token& node, OutgoingFrame frame) {
  Entry& link = entry(node);
  link.link.queue_frame(std::move(frame));
  schedule(link);
}

void LinkTable::withdraw(const Token& node, const SendWaiter& waiter) {
  if (const auto found = entries_.find(node); found != entries_.end()) {
    found->second.link.withdraw(waiter);
  }
}

void LinkTable::schedule(Entry& link) {
  if (!link.blocked && !std::exchange(link.scheduled, true)) scheduled_.push_back(link.node);
}

bool LinkTable::flush() {
  if (scheduled_.empty()) return false;
  flushing_.swap(scheduled_);
  for (const Token& node : flushing_) {
    const auto found = entries_.find(node);
    if (found == entries_.end()) continue;
    Entry& link = found->second;
    link.scheduled = false;
    try {
      if (link.stream) {
        write(link);
      } else if (!link.dialling && !link.retry) {
        start_dialling(link);
      }
    } catch (const StatusError& error) {
      disconnect(link, error);
    }
  }
  flushing_.clear();
  return true;
}

void LinkTable::write(Entry& link) {
  if (link.has_finished_writing) return;
  link.blocked = !link.link.write_frames(*link.stream) || !link.stream->flush();
  link.watch->set_events(link.blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  if (link.link.has_output()) {
    schedule(link);
  } else if (winding_down_ && !link.blocked) {
    link.stream->finish_writing();
    link.has_finished_writing = true;
  }
}

std::unique_ptr<TcpStream> LinkTable::make_stream(Descriptor socket, bool dialled) const {
  if (tls_) return std::make_unique<TlsStream>(std::move(socket), *tls_, dialled);
  return std::make_unique<TcpStream>(std::move(socket));
}

void LinkTable::start_dialling(Entry& link) {
  const auto dial_info = owner_.dial_info_for(link.node);
  if (!dial_info) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it has never shared a group with this node");
  }

  if (self_ < link.node) {
    const auto succeeded = [this, &link](const LinkHello&, std::unique_ptr<TcpStream> stream) {
      adopt(link, std::move(stream));
    };
    const auto failed = [this, &link](const StatusError& error) { disconnect(link, error); };
    link.dialling.emplace(
        loop_, make_stream(dial(dial_info->endpoint), /*dialled=*/true),
        LinkHello{.from = self_, .to = link.node, .credential = dial_info->credential}, owner_,
        timeouts_.first_contact(), Handshake::Outcome{succeeded, failed});
  } else {
    owner_.ask_to_dial(link.node);
    retry_later(link);
  }
}

// The first retry comes at once, because a reset says nothing against the path.
void LinkTable::retry_later(Entry& link) {
  link.retry.emplace(loop_, [this, &link] {
    link.retry.reset();
    schedule(link);
  });
  link.retry->set_after(link.retry_delay);
  link.retry_delay =
      std::clamp(2 * link.retry_delay, Timeouts::kMinRedialDelay, Timeouts::kMaxRedialDelay);
}

void LinkTable::accept(Descriptor socket) {
  if (accepted_.size() >= max_strangers() && !accepted_.empty()) {
    accepted_.pop_front();
    owner_.stranger_dropped(
        StatusError(HUDDLE_ERROR_QUOTA, "too many have connected and said nothing"));
  }
  const auto place = accepted_.emplace(accepted_.end());
  const auto failed = [this, place](const StatusError& error) {
    accepted_.erase(place);
    owner_.stranger_dropped(error);
  };
  const auto succeeded = [this, place, failed](const LinkHello& hello,
                                               std::unique_ptr<TcpStream> stream) {
    if (self_ < hello.from) {
      return failed(StatusError(HUDDLE_ERROR_DAEMON_LOST, "it is not the end that dials"));
    }
    accepted_.erase(place);
    adopt(entry(hello.from), std::move(stream));
  };
  try {
    place->emplace(loop_, make_stream(std::move(socket), /*dialled=*/false),
                   LinkHello{.from = self_}, owner_, timeouts_.first_contact(),
                   Handshake::Outcome{succeeded, failed});
  } catch (const StatusError& error) {
    failed(error);
  }
}

void LinkTable::adopt(Entry& link, std::unique_ptr<TcpStream> stream) {
  link.dialling.reset();
  link.retry.reset();
  // The other end may have given up on a connection that still looks sound from here.
  link.watch.reset();
  link.blocked = false;
  link.stream = std::move(stream);
  const bool is_resumed = link.link.state().stage != LinkState::Stage::kOpening;
  link.link.on_open();
  link.link.note_round_trip(link.stream->round_trip());
  link.more_input.emplace(loop_, [this, &link] { on_ready(link, EPOLLIN); });
  if (link.stream->has_input()) link.more_input->set_after({});
  link.watch.emplace(loop_, link.stream->fd(), EPOLLIN,
                     [this, &link](std::uint32_t events) { on_ready(link, events); });
  schedule(link);
  owner_.link_opened(link.node, is_resumed);
}

void LinkTable::on_ready(Entry& link, std::uint32_t events) {
  if ((events & EPOLLOUT) != 0) {
    link.blocked = false;
    schedule(link);
  }
  if (events == EPOLLOUT) return;
  try {
    if (link.link.read_frames(*link.stream)) {
      if (link.stream->has_input()) link.more_input->set_after({});
      if (link.link.has_output()) schedule(link);
      link.retry_delay = {};
      return owner_.link_received(link.node);
    }
  } catch (const StatusError& error) {
    return disconnect(link, error);
  }
  disconnect(link, StatusError(HUDDLE_ERROR_DAEMON_LOST, "the other end closed it"));
}

void LinkTable::disconnect(Entry& link, const StatusError& reason) {
  const Token node = link.node;
  if (winding_down_) return close(node);
  link.dialling.reset();
  link.watch.reset();
  link.more_input.reset();
  link.stream.reset();
  link.blocked = false;
  link.link.on_end();
  retry_later(link);
  owner_.link_down(node, reason);
}

void LinkTable::wind_down() {
  winding_down_ = true;
  acceptors_.clear();
  accepted_.clear();
  std::erase_if(entries_, [](const auto& found) { return !found.second.stream; });
  for (auto& [node, link] : entries_) schedule(link);
}

}  // namespace huddle::daemon
