#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "daemon/net/connect/handshake.h"
#include "daemon/net/link/links.h"
#include "daemon/net/port_probe.h"
#include "daemon/net/tcp/io_threads.h"
#include "daemon/net/tcp/tls.h"
#include "daemon/runtime/acceptor.h"
#include "daemon/runtime/timeouts.h"
#include "shm/messages/status.h"

namespace huddle::daemon {

class FabricConnection;
class FabricDevices;

/// Gives each link the connections that it should have, and replaces those that break, until the
/// link is closed. Only the node with the lower id ever dials, so there is no race to settle. The
/// other node asks it to.
class Connector final : private Links::Owner {
 public:
  struct Options {
    Token self;
    Timeouts timeouts;
    std::optional<ClusterKey> key;
    TransportChoice transport{};
    /// See IoThreads.
    std::optional<unsigned> io_threads;
  };

  Connector(EventLoop& loop, ScratchPool& scratch, const Options& options);
  ~Connector();

  /// It must precede any use of a link. It may be called again, with the same owner.
  void accept_from(Descriptor listener, LinkOwner& owner);
  void use_libfabric(const std::string& provider);
  Links& links() { return links_; }
  const Links& links() const { return links_; }
  /// See Interconnect for these three.
  void ping(const Token& node);
  void close(const Token& node);
  std::vector<shm::PathStatus> paths(const Token& node) const;
  unsigned io_threads() const { return io_threads_.count(); }

  /// Hands out what has arrived or completed. Returns whether there was anything.
  bool deliver();
  /// Sends what the engines have queued since, so that it shares system calls. Returns whether
  /// there was anything to do.
  bool flush();
  /// Returns false if the loop must not sleep.
  bool prepare_to_sleep();

  /// Ends each link once its output is written, when the daemon stops. Closing a socket with unread
  /// input would discard its unsent output, so a link stays until the other end has closed it too.
  void wind_down();
  bool empty() const { return entries_.empty(); }

 private:
  /// A slot has a connection, or is being dialled, or waits to be dialled again.
  struct SlotState {
    std::optional<Handshake> dialling;
    std::optional<Timer> retry;
    std::chrono::milliseconds retry_delay{};
    std::shared_ptr<SocketConnection> socket;
    std::unique_ptr<FabricConnection> fabric;
    /// When its connection opened, or kNever if it has none that is open.
    Time opened = kNever;
    bool has_ever_opened = false;
    Path path;
    bool stays_on_machine = false;
    bool is_finishing = false;
    /// Why it has no connection, since when, and whether that has been logged.
    std::string fault;
    Time failing_since = kNever;
    bool is_reported = false;
    /// See LinkOwner::link_hung_up.
    std::optional<PortProbe> probe;
  };

  struct Entry {
    Token node;
    std::shared_ptr<Link> link;
    std::map<Slot, SlotState> slots;
    /// At the end that does not dial, the wait until it asks again.
    SlotState asking;
    bool has_opened = false;
  };

  // Links::Owner.
  void on_frame(const FrameHeader& header, ScratchPool::Lease payload) override {
    owner_->on_frame(header, std::move(payload));
  }
  void tend_connections(const Token& node) override;
  void on_bytes_received(const Token& node) override { owner_->link_received(node); }

  Entry& entry(const Token& node);
  /// Returns false if the link has been closed.
  bool reap(Entry& link);
  std::vector<Slot> wanted_slots(Entry& link, const LinkOwner::DialInfo& info) const;
  /// Returns false if the link has been closed.
  bool dial(Entry& link, const Slot& slot, const LinkOwner::DialInfo& info);
  void accept(Descriptor socket);
  std::unique_ptr<TcpStream> make_stream(Descriptor socket, bool dialled) const;
  LinkOffer make_offer(const Slot& slot, const TcpStream& stream);
  void adopt(Entry& link, const Slot& slot, Handshake::Result result);
  void on_open(Entry& link, const Slot& slot);
  static void log_paths_that_stay_down(Entry& link);
  static void limit_stalls(Entry& link);
  void drop(SlotState& state);
  void retry_later(const Entry& link, SlotState& state, std::chrono::milliseconds longest);
  /// Drops a slot's connection, or its attempt at one. Returns false if the link has been closed.
  bool on_failure(Entry& link, const Slot& slot, const StatusError& reason);
  void wake_loop();

  EventLoop& loop_;
  const Options options_;
  std::optional<TlsContext> tls_;
  LinkOwner* owner_ = nullptr;
  const std::thread::id loop_thread_ = std::this_thread::get_id();
  Descriptor doorbell_;
  Watch doorbell_watch_;
  Links links_;
  /// It is null if this node does not use libfabric.
  std::unique_ptr<FabricDevices> devices_;
  IoThreads io_threads_;
  std::list<Acceptor> acceptors_;
  std::list<std::optional<Handshake>> accepted_;
  std::unordered_map<Token, Entry, Token::Hash> entries_;
  /// How many connections there are that are not the first of their path.
  std::size_t extras_ = 0;
  bool winding_down_ = false;
};

}  // namespace huddle::daemon
