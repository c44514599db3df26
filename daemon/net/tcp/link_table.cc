#include "daemon/net/tcp/link_table.h"

#include <sys/epoll.h>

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

bool LinkTable::is_open(const Token& node) const {
  const auto found = entries_.find(node);
  return found != entries_.end() && found->second.stream;
}

void LinkTable::open(const Token& node) { schedule(entry(node)); }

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
      } else if (!link.dialling && !link.awaiting_dial) {
        start_dialling(link);
      }
    } catch (const StatusError& error) {
      end(node, error, /*orderly=*/false);
    }
  }
  flushing_.clear();
  return true;
}

void LinkTable::write(Entry& link) {
  link.blocked = !link.link.write_frames(*link.stream) || !link.stream->flush();
  link.watch->set_events(link.blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  if (link.link.has_output()) {
    schedule(link);
  } else if (winding_down_ && !link.blocked) {
    link.stream->finish_writing();
  }
}

std::unique_ptr<TcpStream> LinkTable::make_stream(Descriptor socket, bool dialled) const {
  if (tls_) return std::make_unique<TlsStream>(std::move(socket), *tls_, dialled);
  return std::make_unique<TcpStream>(std::move(socket));
}

void LinkTable::start_dialling(Entry& link) {
  const auto failed = [this, node = link.node](const StatusError& error) {
    end(node, error, false);
  };
  const auto dial_info = owner_.dial_info_for(link.node);
  if (!dial_info) {
    throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "it has never shared a group with this node");
  }

  if (self_ < link.node) {
    const auto succeeded = [this, &link](const LinkHello&, std::unique_ptr<TcpStream> stream) {
      adopt(link, std::move(stream));
    };
    link.dialling.emplace(
        loop_, make_stream(dial(dial_info->endpoint), /*dialled=*/true),
        LinkHello{.from = self_, .to = link.node, .credential = dial_info->credential},
        timeouts_.link(), Handshake::Outcome{succeeded, failed});
  } else {
    owner_.ask_to_dial(link.node);
    // Wait longer than a handshake may take, because the end that dials can explain a failure
    // better.
    link.awaiting_dial.emplace(loop_, timeouts_.link() + timeouts_.heartbeat_interval(), [failed] {
      failed(StatusError(HUDDLE_ERROR_DAEMON_LOST, "it has not connected"));
    });
  }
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
    const Token& node = hello.from;
    if (!(node < self_) || !owner_.authenticate(node, hello.credential)) {
      failed(StatusError(HUDDLE_ERROR_DAEMON_LOST,
                         "it is no node that has shared a group with this one"));
      return;
    }
    accepted_.erase(place);
    if (is_open(node)) end(node, StatusError(HUDDLE_ERROR_DAEMON_LOST, "it was replaced"), false);
    adopt(entry(node), std::move(stream));
  };
  try {
    place->emplace(loop_, make_stream(std::move(socket), /*dialled=*/false),
                   LinkHello{.from = self_}, timeouts_.link(),
                   Handshake::Outcome{succeeded, failed});
  } catch (const StatusError& error) {
    failed(error);
  }
}

void LinkTable::adopt(Entry& link, std::unique_ptr<TcpStream> stream) {
  link.dialling.reset();
  link.awaiting_dial.reset();
  link.stream = std::move(stream);
  link.more_input.emplace(loop_, [this, &link] { on_ready(link, EPOLLIN); });
  if (link.stream->has_input()) link.more_input->set_after({});
  link.watch.emplace(loop_, link.stream->fd(), EPOLLIN,
                     [this, &link](std::uint32_t events) { on_ready(link, events); });
  schedule(link);
  owner_.link_opened(link.node);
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
      return owner_.link_received(link.node);
    }
  } catch (const StatusError& error) {
    end(link.node, error, /*orderly=*/false);
    return;
  }
  end(link.node, StatusError(HUDDLE_ERROR_DAEMON_LOST, "the other end closed it"),
      /*orderly=*/true);
}

void LinkTable::end(Token node, const StatusError& reason, bool orderly) {
  entries_.erase(node);
  owner_.link_ended(node, reason, orderly);
}

void LinkTable::wind_down() {
  winding_down_ = true;
  acceptors_.clear();
  accepted_.clear();
  std::erase_if(entries_, [](const auto& found) { return !found.second.stream; });
  for (auto& [node, link] : entries_) schedule(link);
}

}  // namespace huddle::daemon
