#include "daemon/transport/links.h"

#include <sys/epoll.h>

namespace huddle::daemon {

using shm::Error;
using shm::Token;

Links::Links(EventLoop& loop, const Token& self, Owner& owner)
    : loop_(loop), self_(self), owner_(owner) {}

void Links::listen(shm::Descriptor listener) {
  acceptor_.emplace(
      loop_, std::move(listener), [this](shm::Descriptor socket) { accept(std::move(socket)); },
      [this](shm::Descriptor) {
        owner_.stranger_dropped(shm::system_error("cannot accept it", EMFILE));
      });
}

Links::Entry& Links::entry(const Token& node) {
  return entries_.try_emplace(node, node, owner_).first->second;
}

bool Links::is_open(const Token& node) const {
  const auto found = entries_.find(node);
  return found != entries_.end() && found->second.stream;
}

void Links::open(const Token& node) { schedule(entry(node)); }

void Links::send(const Token& node, OutgoingFrame frame) {
  Entry& link = entry(node);
  link.link.queue(std::move(frame));
  schedule(link);
}

void Links::withdraw(const Token& node, const SendWaiter& waiter) {
  if (const auto found = entries_.find(node); found != entries_.end()) {
    found->second.link.withdraw(waiter);
  }
}

void Links::schedule(Entry& link) {
  if (!link.blocked && !std::exchange(link.scheduled, true)) scheduled_.push_back(link.node);
}

bool Links::flush() {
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
      } else if (!link.dialling && !link.awaiting) {
        start_dialling(link);
      }
    } catch (const Error& error) {
      end(node, error, /*orderly=*/false);
    }
  }
  flushing_.clear();
  return true;
}

void Links::write(Entry& link) {
  link.blocked = !link.link.write(*link.stream);
  link.watch->set_events(link.blocked ? EPOLLIN | EPOLLOUT : EPOLLIN);
  if (link.link.has_output()) {
    schedule(link);
  } else if (winding_down_) {
    link.stream->finish_writing();
  }
}

void Links::start_dialling(Entry& link) {
  const auto failed = [this, node = link.node](const Error& error) { end(node, error, false); };
  const auto endpoint = owner_.data_endpoint(link.node);
  if (!endpoint)
    throw Error(HUDDLE_ERROR_DAEMON_LOST, "it has never shared a group with this node");

  if (self_ < link.node) {
    const auto succeeded = [this, &link](const Token&, std::unique_ptr<TcpStream> stream) {
      adopt(link, std::move(stream));
    };
    link.dialling.emplace(loop_, dial(*endpoint), self_, link.node,
                          Handshake::Outcome{succeeded, failed});
  } else {
    owner_.ask_to_dial(link.node);
    // Longer than a handshake's limit, because the end that dials has the better explanation.
    link.awaiting.emplace(loop_, [failed] {
      failed(Error(HUDDLE_ERROR_DAEMON_LOST, "it has not connected in 15 s"));
    });
    link.awaiting->set_after(std::chrono::seconds(15));
  }
}

void Links::accept(shm::Descriptor socket) {
  const auto place = arrivals_.emplace(arrivals_.end());
  const auto failed = [this, place](const Error& error) {
    arrivals_.erase(place);
    owner_.stranger_dropped(error);
  };
  const auto succeeded = [this, place, failed](const Token& node,
                                               std::unique_ptr<TcpStream> stream) {
    if (!(node < self_) || !owner_.data_endpoint(node)) {
      failed(Error(HUDDLE_ERROR_DAEMON_LOST, "it has never shared a group with this node"));
      return;
    }
    arrivals_.erase(place);
    if (is_open(node)) end(node, Error(HUDDLE_ERROR_DAEMON_LOST, "it was replaced"), false);
    adopt(entry(node), std::move(stream));
  };
  place->emplace(loop_, std::move(socket), self_, std::nullopt,
                 Handshake::Outcome{succeeded, failed});
}

void Links::adopt(Entry& link, std::unique_ptr<TcpStream> stream) {
  link.dialling.reset();
  link.awaiting.reset();
  link.stream = std::move(stream);
  link.watch.emplace(loop_, link.stream->fd(), EPOLLIN,
                     [this, &link](std::uint32_t events) { on_ready(link, events); });
  schedule(link);
  owner_.link_opened(link.node);
}

void Links::on_ready(Entry& link, std::uint32_t events) {
  if ((events & EPOLLOUT) != 0) {
    link.blocked = false;
    schedule(link);
  }
  if (events == EPOLLOUT) return;
  try {
    if (link.link.read(*link.stream)) return;
  } catch (const Error& error) {
    end(link.node, error, /*orderly=*/false);
    return;
  }
  end(link.node, Error(HUDDLE_ERROR_DAEMON_LOST, "the other end closed it"), /*orderly=*/true);
}

void Links::end(Token node, const Error& reason, bool orderly) {
  entries_.erase(node);
  owner_.link_ended(node, reason, orderly);
}

void Links::wind_down() {
  winding_down_ = true;
  acceptor_.reset();
  arrivals_.clear();
  std::erase_if(entries_, [](const auto& found) { return !found.second.stream; });
  for (auto& [node, link] : entries_) schedule(link);
}

}  // namespace huddle::daemon
