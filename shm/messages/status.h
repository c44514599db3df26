// What a daemon can tell about itself, its jobs and their groups. The same description feeds the
// metrics and goes to the `huddle` command. Times are in nanoseconds.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "shm/messages/gpu_use.h"
#include "shm/messages/job_status.h"

namespace huddle::shm {

struct GroupStatus : GroupSummary {
  /// How many calls count as recent.
  static constexpr std::size_t kRecent = 100;

  JobInfo job;
  std::uint32_t user = 0;

  // These four are measured on this node.
  GpuUse gpu;
  Totals totals;
  Totals recent;
  /// The lateness of ranks on other nodes, over the collectives that they were the last to call.
  std::vector<Lateness> remote_lateness;

  /// This node's view, followed by those that it makes up for nodes whose ranks have all left.
  /// There are none once the group's ranks here have all gone.
  std::vector<NodeView> views;
  /// Each node's host and each rank's process. They are given only to the `huddle` command, and
  /// only with views.
  std::vector<std::string> hosts;
  std::vector<RankInfo> ranks;
  /// Recent calls, oldest first, if the trace was asked for.
  std::vector<TraceEntry> trace;

  void fields(auto& codec) {
    codec(static_cast<GroupSummary&>(*this), job, user, gpu, totals, recent, remote_lateness, views,
          hosts, ranks, trace);
  }
};

/// What a link has on one pair of interfaces, with one transport.
struct PathStatus {
  /// The addresses of the two ends. The own one may be empty until there has been a connection.
  std::string local;
  std::string remote;
  bool is_fabric = false;
  std::uint32_t connections = 0;
  std::uint64_t bytes_sent = 0;
  /// Why it is down, if it is and that is known.
  std::string fault;

  void fields(auto& codec) { codec(local, remote, is_fabric, connections, bytes_sent, fault); }
};

struct TransportStatus {
  TransportChoice choice{};
  /// The libfabric provider that the daemon uses where its peer has the same, if any.
  std::string provider;
  /// Why there is none, if libfabric was asked for or the machine has an RDMA device.
  std::string fault;
  std::uint32_t io_threads = 0;

  void fields(auto& codec) { codec(choice, provider, fault, io_threads); }
};

struct PeerStatus {
  Token id;
  std::string host;
  /// The peer's control port, as "ADDR:PORT".
  std::string address;
  LinkStatus link;
  std::vector<PathStatus> paths;

  void fields(auto& codec) { codec(id, host, address, link, paths); }
};

struct UserStatus {
  struct Use {
    /// The resource's name, as the configuration spells it.
    std::string resource;
    std::uint64_t used = 0;
    std::optional<std::uint64_t> quota;

    void fields(auto& codec) { codec(resource, used, quota); }
  };

  std::uint32_t user = 0;
  /// Memory comes first.
  std::vector<Use> uses;

  void fields(auto& codec) { codec(user, uses); }
};

/// A process that has connected to the daemon, and is still waiting for its group's other ranks in
/// the store.
struct Joiner {
  std::int32_t pid = 0;
  std::uint32_t user = 0;
  std::int64_t age = 0;

  void fields(auto& codec) { codec(pid, user, age); }
};

struct DaemonStatus {
  Token id;
  std::string host;
  std::string release;
  bool is_private = false;
  bool has_cluster_key = false;
  std::int64_t uptime = 0;
  /// What to add to its steady clock to get Unix time.
  std::int64_t epoch = 0;
  /// "ADDR:PORT" or "off".
  std::string listen;
  std::string metrics;
  std::uint64_t descriptor_limit = 0;
  /// The addresses that the daemon would announce to peers, or else why it has none.
  std::vector<std::string> addresses;
  std::string address_fault;
  TransportStatus transport;

  std::vector<PeerStatus> peers;
  std::vector<UserStatus> users;
  std::vector<Joiner> joiners;
  /// The newest groups come first, and those that have ended come last.
  std::vector<GroupStatus> groups;
  /// The jobs of those groups, in the same order. They are left out for metrics and traces.
  std::vector<JobStatus> jobs;

  void fields(auto& codec) {
    codec(id, host, release, is_private, has_cluster_key, uptime, epoch, listen, metrics,
          descriptor_limit, addresses, address_fault, transport, peers, users, joiners, groups,
          jobs);
  }
};

}  // namespace huddle::shm
