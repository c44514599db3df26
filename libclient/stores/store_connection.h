#pragma once

#include <string>
#include <string_view>

#include "base/clock.h"
#include "libclient/stores/address.h"
#include "libclient/stores/unshared_descriptor.h"

namespace huddle::client {

/// A client's TCP connection to a store's server, for one request at a time. It throws StoreLost if
/// the server hangs up, or is silent for longer than `silence_limit` when it owes an answer.
class StoreConnection {
 public:
  StoreConnection(const SocketAddress& address, Time deadline, Duration silence_limit);

  /// Sets the time by which the server must start its next answer.
  void set_deadline(Time time) { deadline_ = time; }
  void write(std::string_view bytes);
  std::string read(std::size_t size);
  /// Reads up to the next CR LF, and returns the line without it.
  std::string read_line();
  /// Whether the server has hung up since its last answer.
  bool closed() const;

 private:
  void await(short events) const;
  void receive();
  void note_progress() { deadline_ = std::max(deadline_, Clock::now() + silence_limit_); }

  UnsharedDescriptor socket_;
  const Duration silence_limit_;
  Time deadline_;
  std::string input_;
};

}  // namespace huddle::client
