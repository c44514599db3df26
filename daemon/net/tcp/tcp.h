#pragma once

#include <chrono>

#include "base/descriptor.h"
#include "daemon/net/link/stream.h"
#include "daemon/net/paths.h"

namespace huddle::daemon {

/// Listening sockets on two consecutive ports.
struct PeerPorts {
  Endpoint control_endpoint;
  Descriptor control;
  Descriptor data;
};

/// Listens on the same pair of ports at each of the addresses.
std::vector<PeerPorts> listen_for_peers(const ListenAddresses& where);

/// Opens a non-blocking listener. If the port is 0, it is replaced with the one that the kernel
/// chose. See ListenAddresses for `may_be_tentative`.
Descriptor listen_on(Endpoint& endpoint, bool may_be_tentative = false);

/// Starts to connect. Success or failure shows at the first write.
Descriptor dial(const Path& path, std::uint16_t port);

class TcpStream : public Stream {
 public:
  explicit TcpStream(Descriptor socket);

  int fd() const { return socket_.get(); }
  /// The shortest round trip that the kernel has seen on this connection.
  std::chrono::microseconds round_trip() const;
  /// The addresses of the two ends.
  Path path() const;
  bool stays_on_machine() const;
  /// The connection breaks if the other machine leaves bytes unacknowledged for this long.
  void set_stall_limit(std::chrono::milliseconds limit);
  /// Half-closes the connection: the other end reads all that was written, and then end of stream.
  void finish_writing();

  // The next two are for a stream that adds a layer above the socket, as TLS does.

  /// Advances the layer's handshake. If it returns false, call again when the socket is readable.
  virtual bool establish() { return true; }
  /// Writes buffered output to the socket. If it returns false, call again when that is writable.
  virtual bool flush() { return true; }

  std::size_t write(std::span<const iovec> parts) override;
  std::optional<std::size_t> read(std::span<const iovec> parts) override;

 private:
  Descriptor socket_;
};

}  // namespace huddle::daemon
