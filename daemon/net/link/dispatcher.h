#pragma once

#include <map>
#include <vector>

#include "daemon/net/link/connection.h"
#include "daemon/net/link/path_meter.h"

namespace huddle::daemon {

/// Decides which of a link's connections may take which frames. The link's lock guards it.
///
/// Frames that are not bulk all take one connection, the *lead*, and so stay in order. Bulk frames
/// go to whichever connection has room, which spreads them in proportion to what each carries.
class Dispatcher {
 public:
  struct PathState {
    PathMeter meter;
    /// How many open connections it has besides its first.
    std::uint32_t extras = 0;
    std::uint32_t connections = 0;
    /// The width that the other end wants.
    std::uint32_t peer_width = 0;
    std::uint64_t bytes_sent = 0;
  };

  void add(Connection& connection);
  void remove(Connection& connection);
  /// The best come first.
  const std::vector<Connection*>& connections() const { return connections_; }
  PathState& path_of(const Slot& slot) { return paths_[{slot.path, 0, slot.is_fabric}]; }
  /// By the slot of the first connection.
  const std::map<Slot, PathState>& paths() const { return paths_; }

  /// Null if there is no connection. It is also null while a better connection waits to take over,
  /// which it may once the frames on the old lead have been acknowledged.
  Connection* lead();
  /// Whether the connection should take a bulk frame, when `backlog` bytes of those are waiting.
  bool may_take_bulk(const Connection& connection, std::size_t backlog);
  PathEstimate estimate() const;

 private:
  /// TCP connections stand by while there is one through libfabric.
  bool is_in_use(const Slot& first, const PathState& path) const;
  bool is_quick_enough(const PathState& path, std::size_t backlog) const;

  std::vector<Connection*> connections_;
  std::map<Slot, PathState> paths_;
  Connection* lead_ = nullptr;
};

}  // namespace huddle::daemon
