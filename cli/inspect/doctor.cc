#include "cli/inspect/doctor.h"

#include <net/if.h>

#include <algorithm>
#include <memory>
#include <sstream>

#include <huddle/huddle.h>

#include "base/environment.h"
#include "cli/inspect/daemons.h"
#include "cli/inspect/doctor_report.h"
#include "cli/inspect/transport_text.h"
#include "cli/inspect/trial_group.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using shm::DaemonStatus;

/// The daemon uses two descriptors for each rank of each group, and six for each peer.
constexpr std::uint64_t kMinDescriptors = 4096;
constexpr std::int64_t kSlowRoundTrip = 5'000'000;

/// Runs an allreduce on one rank, and returns its group, or null on failure.
std::unique_ptr<TrialGroup> run_trial_job(DoctorReport& checks) {
  try {
    auto group = std::make_unique<TrialGroup>();
    float number = 1;
    group->double_up(&number, std::chrono::seconds(5));
    return group;
  } catch (const StatusError& error) {
    if (error.status == HUDDLE_ERROR_VERSION) {
      checks.fail("versions", error.message, "Install one release of both, and restart the daemon");
    } else if (error.status == HUDDLE_ERROR_QUOTA) {
      checks.fail("limits", error.message, "Raise that limit, or end some jobs");
    } else {
      checks.fail("socket", error.message,
                  named_socket().empty() ? "If there is a service, see `systemctl status huddled`"
                                         : "Start that daemon, or name none to get a private one");
    }
    return nullptr;
  }
}

void check_socket(DoctorReport& checks, const DaemonReport& found) {
  const bool is_private = found.status.is_private && named_socket().empty();
  if (is_private && access(std::string(shm::kServiceSocket).c_str(), F_OK) == 0) {
    return checks.warn(
        "socket",
        fmt::format("nothing listens at {}, so jobs start private daemons", shm::kServiceSocket),
        "Run `systemctl restart huddled.socket`");
  }
  checks.pass("socket", is_private ? "there is no service, and a job ran on a private daemon"
                                   : "a job ran on the daemon at " + found.socket);
}

void check_versions(DoctorReport& checks, const DaemonStatus& daemon) {
  const std::string versions = fmt::format("huddle {}, libhuddle {}, huddled {}", shm::kRelease,
                                           huddle_version(), daemon.release);
  if (daemon.release == shm::kRelease && daemon.release == huddle_version()) {
    return checks.pass("versions", versions);
  }
  checks.warn("versions", versions, "These work together. After an upgrade, restart the daemon");
}

void check_limits(DoctorReport& checks, const DaemonStatus& daemon) {
  bool has_room = daemon.descriptor_limit >= kMinDescriptors;
  const std::string descriptors =
      fmt::format("the daemon may open {} descriptors", daemon.descriptor_limit);
  if (!has_room) {
    checks.warn("limits",
                descriptors + ", and takes 2 for each rank of each group and 6 for each peer",
                "Raise LimitNOFILE in its unit, or `ulimit -Hn` where it starts");
  }
  for (const shm::UserStatus& user : daemon.users) {
    for (const auto& use : user.uses) {
      if (!use.quota || use.used < *use.quota - *use.quota / 5) continue;
      has_room = false;
      checks.warn("limits",
                  fmt::format("user {} has taken {} of its quota of {} for {}", user.user, use.used,
                              *use.quota, use.resource),
                  fmt::format("Raise quotas.{} in the daemon's configuration, and reload it",
                              use.resource));
    }
  }
  if (has_room) checks.pass("limits", descriptors + ", and no quota is near");
}

void check_address(DoctorReport& checks, const DaemonStatus& daemon) {
  if (!daemon.address_fault.empty()) {
    return checks.fail("address", daemon.address_fault, "Name one of those, or unset the variable");
  }
  std::vector<std::string> outer = daemon.addresses;
  std::erase_if(outer, [](const std::string& it) { return it.starts_with("127.") || it == "::1"; });
  if (outer.empty()) {
    return checks.warn(
        "address", "the daemon announces only loopback, so its groups cannot span machines",
        daemon.is_private
            ? "For several machines, bring up an interface, and name it in HUDDLE_IFNAME"
            : "For several machines, set listen = \":29600\" and restart the daemon");
  }
  std::string list;
  for (const std::string& address : outer) list += concat(list.empty() ? "" : ", ", address);
  checks.pass("address", fmt::format("the daemon announces {}{}", list,
                                     outer.size() < 2 ? ""
                                     : named_interfaces().find(',') != std::string::npos
                                         ? ", and spreads traffic over the named interfaces"
                                         : ", and peers prefer one on their own subnet"));
  std::istringstream names(named_interfaces());
  for (std::string name; std::getline(names, name, ',');) {
    if (name.empty() || if_nametoindex(name.c_str()) != 0) continue;
    checks.warn("address", concat("there is no interface ", quote(name), ", so it carries nothing"),
                "Correct HUDDLE_IFNAME or GLOO_SOCKET_IFNAME");
  }
  if (!daemon.is_private && !daemon.has_cluster_key) {
    checks.warn("address", "traffic between nodes is not encrypted",
                "Unless the network is trusted, give every daemon the same cluster_key");
  }
}

void check_transport(DoctorReport& checks, const DaemonStatus& daemon) {
  const shm::TransportStatus& transport = daemon.transport;
  const std::string finding = "the transport is " + format_transport(transport);
  const TransportChoice wanted = named_transport().value_or(TransportChoice::kAuto);
  if (!shm::NodeInfo{.transport = transport.choice, .provider = transport.provider}.suits(wanted)) {
    return checks.fail(
        "network", concat("HUDDLE_TRANSPORT is ", name_of(wanted), ", but ", finding),
        concat("Unset the variable, or start the daemon with --transport ", name_of(wanted)));
  }
  if (transport.fault.empty()) return checks.pass("network", finding);
  const std::string_view advice =
      daemon.has_cluster_key
          ? "Choose between the cluster key and RDMA. To keep the key, set the transport to tcp"
      : transport.fault.starts_with("libfabric cannot be loaded")
          ? "Install libfabric, as Debian's libfabric1, and restart the daemon. Or set the "
            "transport to tcp"
          : "Mend that and restart the daemon, or set the transport to tcp";
  if (transport.choice == TransportChoice::kFabric) return checks.fail("network", finding, advice);
  checks.warn("network", finding, advice);
}

void check_peers(DoctorReport& checks, const DaemonStatus& daemon) {
  bool are_healthy = true;
  for (const shm::PeerStatus& peer : daemon.peers) {
    for (const shm::PathStatus& path : peer.paths) {
      if (!peer.link.is_open || !is_down(path)) continue;
      checks.warn("peers", format_fault(peer, path),
                  "The other paths carry its traffic. See to the cable, the route or the firewall");
      are_healthy = false;
    }
    const std::string who = fmt::format("the daemon at {} ({})", peer.address, peer.host);
    const shm::LinkStatus& link = peer.link;
    if (link.is_lost || link.silence != 0) {
      checks.fail("peers",
                  link.is_lost
                      ? who + " is lost"
                      : fmt::format("{} has been silent for {}", who, format_time(link.silence)),
                  "See that it runs, and that the firewall passes that port and the next");
    } else if (link.round_trip > kSlowRoundTrip) {
      checks.warn("peers",
                  fmt::format("a round trip to {} takes {}", who, format_time(link.round_trip)),
                  "Unless the link or the node is just busy, have it listen on a faster interface");
    } else {
      continue;
    }
    are_healthy = false;
  }
  if (!are_healthy) return;
  checks.pass("peers", daemon.peers.empty() ? "it has none yet. To try one, give --peer ADDR:PORT"
                                            : fmt::format("it has {}, and none is slow or silent",
                                                          daemon.peers.size()));
}

}  // namespace

int doctor(const std::string& socket, const std::vector<std::string>& peers) {
  if (!socket.empty()) setenv("HUDDLE_SOCKET", socket.c_str(), 1);
  DoctorReport checks;
  for (const std::string& peer : peers) check_ports(checks, peer);
  if (const auto group = run_trial_job(checks)) {
    const std::vector<DaemonReport> reports = query_daemons(socket);
    const auto found = std::ranges::find_if(
        reports, [&](const DaemonReport& it) { return group->find_in(it) != nullptr; });
    if (found == reports.end()) {
      print_daemon_errors(reports);
      checks.fail("socket", "a job ran, but its daemon gives no status", "See the daemon's log");
    } else {
      check_socket(checks, *found);
      check_versions(checks, found->status);
      check_limits(checks, found->status);
      check_address(checks, found->status);
      check_transport(checks, found->status);
      if (peers.empty() || !found->status.peers.empty()) check_peers(checks, found->status);
      check_cuda(checks, found->socket);
    }
  }
  return checks.has_failed() ? 1 : 0;
}

}  // namespace huddle::cli
