#pragma once

#include "base/descriptor.h"
#include "daemon/net/endpoint.h"
#include "daemon/net/tcp/stream.h"

namespace huddle::daemon {

/// Listening sockets on two ports in a row.
struct PeerPorts {
  Endpoint control_endpoint;
  Descriptor control;
  Descriptor data;
};

/// The same pair of ports on each of the addresses.
std::vector<PeerPorts> listen_for_peers(const ListenAddresses& where);

/// A non-blocking listener. Port 0 is replaced with the port that it got. `may_be_tentative` is as
/// in ListenAddresses.
Descriptor listen_on(Endpoint& endpoint, bool may_be_tentative = false);

/// Starts to connect. Success or failure shows at the first write.
Descriptor dial(const Endpoint& endpoint);

class TcpStream : public Stream {
 public:
  explicit TcpStream(Descriptor socket);

  int fd() const { return socket_.get(); }
  /// The other end reads to the last byte written, then sees the end.
  void finish_writing();

  // For a stream that has a layer of its own above the socket.

  /// Whether it is ready for bytes. If not, call again when the socket is readable.
  virtual bool establish() { return true; }
  /// Whether the socket has all that `write` took. If not, call again when it is writable.
  virtual bool flush() { return true; }
  /// Whether `read` has more, although the socket may not be readable.
  virtual bool has_input() const { return false; }

  std::size_t write(std::span<const iovec> parts) override;
  std::optional<std::size_t> read(std::span<const iovec> parts) override;

 private:
  Descriptor socket_;
};

}  // namespace huddle::daemon
