#pragma once

#include <functional>
#include <vector>

#include "daemon/cluster/cluster.h"
#include "daemon/groups/groups.h"
#include "daemon/status/inspector.h"
#include "tests/simulation/network.h"

namespace huddle::simulation {

inline constexpr daemon::Timeouts kTimeouts{std::chrono::seconds(2)};

/// One simulated daemon. It runs the real groups, engine and cluster code, without threads or
/// network sockets.
class Node {
 public:
  static constexpr int kPhases = 5;

  Node(Network& network, int number, const daemon::Timeouts& timeouts = kTimeouts);

  /// Runs one phase of an iteration of the daemon's event loop, so that the daemon can be frozen
  /// between any two phases. Returns whether anything happened.
  bool step();
  /// Queues work for the event loop, as if a request had arrived on the daemon's Unix socket.
  void request(std::function<void()> work) { requests_.push_back(std::move(work)); }

  daemon::EventLoop loop;
  const daemon::Identity identity;
  Port port;

 private:
  daemon::ScratchPool scratch_;
  daemon::Workers workers_;

 public:
  daemon::Cluster cluster;
  shm::NodeInfo info;

 private:
  /// It has no helper program to start, so it refuses all GPU memory.
  daemon::cuda::HelperClients gpus_;
  const daemon::Services services_;
  std::vector<std::function<void()>> requests_;
  int phase_ = 0;

 public:
  daemon::Groups groups;
  daemon::Accounts accounts{{}};
  daemon::Inspector inspector{groups, cluster, accounts};
};

}  // namespace huddle::simulation
