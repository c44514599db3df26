#pragma once

#include <functional>
#include <vector>

#include "daemon/cluster/cluster.h"
#include "daemon/groups/groups.h"
#include "daemon/status/inspector.h"
#include "tests/simulation/network.h"

namespace huddle::simulation {

inline constexpr daemon::Timeouts kTimeouts{std::chrono::seconds(2)};

/// A daemon's real groups, engine and cluster, with no thread and no socket.
class Node {
 public:
  Node(Network& network, int number);

  /// One part of a turn of the daemon's loop, so that it can be frozen between any two. Reports
  /// whether anything happened.
  bool step();
  /// For what reaches a daemon through its Unix socket.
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
  /// With no program to start, it refuses every export.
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
