#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/net/link_owner.h"
#include "daemon/net/tcp/handshake.h"
#include "daemon/net/tcp/link.h"
#include "daemon/net/tcp/tls.h"
#include "daemon/runtime/acceptor.h"
#include "daemon/runtime/timeouts.h"

namespace huddle::daemon {

/// One link to each node that this one exchanges data with. It gets a TCP connection at first use,
/// and a new one whenever that breaks, until the link is closed. Only the node with the lower id
/// ever dials, so there is no race to settle. The other node asks it to.
class LinkTable {
 public:
  LinkTable(EventLoop& loop, const Token& self, const Timeouts& timeouts,
            const std::optional<ClusterKey>& key, LinkOwner& owner);

  void accept_from(Descriptor listener);
  /// See Interconnect for these four.
  void ping(const Token& node);
  void close(const Token& node) { entries_.erase(node); }
  LinkState state(const Token& node) const;
  bool has_unacknowledged(const Token& node, const RouteToken& route_token) const;

  void send(const Token& node, OutgoingFrame frame);
  void withdraw(const Token& node, const SendWaiter& waiter);
  /// Writes the frames that were queued since the last flush, so that they share system calls.
  /// Returns whether there was anything to do.
  bool flush();

  /// Ends each link once its output is written, when the daemon stops. Closing a socket with unread
  /// input would discard its unsent output, so a link stays until the other end has closed it too.
  void wind_down();
  bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    Entry(const Token& peer, FrameSink& sink) : node(peer), link(sink) {}

    const Token node;
    Link link;
    /// Until there is a stream, this node is either dialling, or waiting to try again.
    std::optional<Handshake> dialling;
    std::optional<Timer> retry;
    std::chrono::milliseconds retry_delay{};
    std::unique_ptr<TcpStream> stream;
    std::optional<Watch> watch;
    /// Schedules another read while the stream has buffered input, which epoll does not report.
    std::optional<Timer> more_input;
    bool scheduled = false;
    /// The stream is full, and the link is waiting for EPOLLOUT.
    bool blocked = false;
    bool has_finished_writing = false;
  };

  Entry& entry(const Token& node);
  std::unique_ptr<TcpStream> make_stream(Descriptor socket, bool dialled) const;
  void start_dialling(Entry& link);
  void accept(Descriptor socket);
  void adopt(Entry& link, std::unique_ptr<TcpStream> stream);
  void on_ready(Entry& link, std::uint32_t events);
  void schedule(Entry& link);
  void write(Entry& link);
  void retry_later(Entry& link);
  /// Drops the link's connection, or its attempt at one. It may destroy the entry.
  void disconnect(Entry& link, const StatusError& reason);

  EventLoop& loop_;
  const Token self_;
  const Timeouts timeouts_;
  std::optional<TlsContext> tls_;
  LinkOwner& owner_;
  std::list<Acceptor> acceptors_;
  std::list<std::optional<Handshake>> accepted_;
  std::unordered_map<Token, Entry, Token::Hash> entries_;
  std::vector<Token> scheduled_;
  std::vector<Token> flushing_;
  bool winding_down_ = false;
};

}  // namespace huddle::daemon
