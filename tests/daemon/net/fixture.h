// What the tests of paths, windows, I/O threads and libfabric share.
#pragma once

#include "tests/daemon/cluster/machines.h"
#include "tests/harness/inspect.h"
#include "tests/harness/workload.h"

namespace huddle::harness {

using Arguments = std::vector<std::string>;

/// A way of moving frames, which a test's daemons are started with.
enum class Carrier { kTcp, kThreads, kThreadsWithTls, kFabric };

inline std::string carrier_name(const testing::TestParamInfo<Carrier>& info) {
  return std::array{"Tcp", "Threads", "ThreadsWithTls",
                    "Fabric"}[static_cast<std::size_t>(info.param)];
}

inline Arguments arguments_for(Carrier carrier) {
  static const PrivateFile key("0123456789abcdef0123456789abcdef");
  if (carrier == Carrier::kFabric) return {"--transport", "fabric"};
  Arguments arguments{"--io-threads", carrier == Carrier::kTcp ? "0" : "3"};
  if (carrier == Carrier::kThreadsWithTls) {
    arguments.insert(arguments.end(), {"--cluster-key", key.path()});
  }
  return arguments;
}

/// The paths from a daemon to its first peer.
inline Json paths_of(const Daemon& daemon) {
  return status_of(daemon).at("peers").at(0).at("paths");
}

inline int io_threads_of(const Daemon& daemon) {
  return status_of(daemon).at("transport").at("io_threads");
}

/// Two machines with two cables between them: eth0 on 10.77.0.0/24, and eth1 on 10.77.1.0/24.
class TwoCables : public Network {
 protected:
  void start(Carrier carrier) {
    make_machines(2);
    machines_->run(0, "ip link add eth1 type veth peer name eth1 netns " + machines_->name(1));
    Arguments arguments = arguments_for(carrier);
    arguments.insert(arguments.end(), {"--listen", ":29600"});
    for (const int node : {0, 1}) {
      machines_->run(node, concat("ip address add ", address(1, node), "/24 dev eth1 && ",
                                  "ip link set eth1 up"));
    }
    for (const int node : {0, 1}) nodes_.add(arguments, machines_->inside(node));
  }

  static std::string address(int cable, int node) { return concat("10.77.", cable, ".", node + 1); }

  void shape(int cable, int megabits) {
    for (const int node : {0, 1}) {
      machines_->run(node, concat("tc qdisc add dev eth", cable, " root tbf rate ", megabits,
                                  "mbit burst 128kb latency 50ms"));
    }
  }

  /// Runs `body` in a rank that has named both interfaces. Its job must start unjoined.
  static Job::Body on_both(Job::Body body, int weight = 1) {
    return [body = std::move(body), weight](Self& self) {
      setenv("HUDDLE_IFNAME", "eth0, eth1", /*overwrite=*/1);
      setenv("HUDDLE_WEIGHT", concat(weight).c_str(), /*overwrite=*/1);
      ASSERT_OK(huddle_join(nullptr, &self.group));
      body(self);
    };
  }

  /// A field of node 0's path over that cable, or 0 if there is no such path.
  std::uint64_t on_cable(int cable, const char* field) {
    for (const Json& path : paths_of(nodes_[0])) {
      if (path.at("remote") == address(cable, 1)) return path.at(field);
    }
    return 0;
  }
};

}  // namespace huddle::harness
