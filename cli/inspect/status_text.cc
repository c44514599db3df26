#include <algorithm>
#include <cmath>
#include <set>

#include "cli/inspect/gpu_text.h"
#include "cli/inspect/group_diagnosis.h"
#include "cli/inspect/job_diagnosis.h"
#include "cli/inspect/status.h"
#include "cli/inspect/transport_text.h"
#include "diagnosis/explanation.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using shm::GroupStatus;
using shm::Phase;
using shm::Rank;
using State = GroupStatus::State;

// These limit only the text output. The JSON lists everything.
constexpr std::size_t kMaxRanksShown = 16;
constexpr std::size_t kMaxListed = 4;
constexpr std::size_t kMaxPastGroups = 5;
constexpr std::size_t kMaxGroupsOfJob = 12;

class Page {
 public:
  template <class... Values>
  void line(fmt::format_string<Values...> format, Values&&... values) {
    text += plain(fmt::format(format, std::forward<Values>(values)...)) + '\n';
  }

  /// Calls `show` on the first few, and says how many more there are.
  void list_first(const auto& all, std::size_t most, std::string_view noun, const auto& show) {
    for (std::size_t i = 0; i < std::min(all.size(), most); ++i) show(all[i]);
    if (all.size() > most)
      line("  and {}", counted(all.size() - most, fmt::format("more {}", noun)));
  }

  std::string text;
};

std::string format_link(const shm::LinkStatus& link) {
  if (link.is_lost) return "lost";
  if (!link.is_reached) return "not reached";
  if (link.silence != 0) return "silent for " + format_time(link.silence);
  return fmt::format("round trip {}, {} sent, {} received for all groups",
                     format_time(link.round_trip), format_size(link.bytes_sent),
                     format_size(link.bytes_received));
}

/// Writes one group, with global ranks.
class GroupPage {
 public:
  GroupPage(Page& page, const GroupStatus& group, const JobDiagnosis& job)
      : page_(page), group_(group), job_(job), diagnosis_(group) {}

  void write() {
    const bool is_over = group_.is_over();
    const bool is_whole_job = group_.global_ranks.empty() && group_.size == job_.ranks;
    page_.line(
        "group {} (id {}, uid {}): {}{}{}, {} {}{}{}", quote(group_.name), group_.id, group_.user,
        counted(group_.size, "rank"), is_whole_job ? "" : " (" + format_members(group_) + ")",
        group_.hosts.empty() ? "" : " on " + counted(group_.hosts.size(), "node"),
        name(group_.state), is_over ? "" : "for ", format_time(group_.age), is_over ? " ago" : "");
    if (!group_.cause.empty()) page_.line("  cause: {}", group_.cause);
    write_wait();
    write_p2p_requests();
    write_time();
    for (const std::string& line : describe_gpu_use(group_.gpu)) page_.line("  GPU: {}", line);
    if (group_.state != State::kRunning) return;
    write_ranks();
    write_links();
  }

 private:
  std::string host_of(shm::Node node) const { return group_.hosts.at(index(node)); }

  std::string format_rank(Rank rank) const {
    if (index(rank) >= group_.ranks.size()) return fmt::format("rank {}", group_.global_rank(rank));
    const shm::RankInfo& info = group_.ranks[index(rank)];
    return fmt::format("rank {} (pid {} on {})", group_.global_rank(rank), info.pid,
                       host_of(info.node));
  }

  std::string format_last_call(const shm::RankStatus& rank) const {
    const std::string call =
        rank.last ? fmt::format("{}, {} ago", format_call(with_global_peer(*rank.last, group_)),
                                format_time(rank.last->age))
                  : "none in this group";
    return rank.is_gone ? call + "; it has gone" : call;
  }

  const char* victim_note(Rank rank) const {
    return job_.victims.contains(group_.global_rank(rank)) ? "; it is only a victim" : "";
  }

  void write_wait() {
    if (const auto& wait = diagnosis_.wait) {
      const bool is_moving =
          wait->missing.empty() && wait->stalled.empty() && diagnosis_.silent_nodes.empty();
      page_.line("  {} has been {} for {}", format_call(wait->call),
                 is_moving ? "under way, with every rank in it," : "waiting",
                 format_time(wait->call.age));
      page_.list_first(wait->missing, kMaxListed, "missing rank", [&](Rank rank) {
        page_.line("  missing: {}, whose last call was {}{}", format_rank(rank),
                   format_last_call(*diagnosis_.ranks.at(rank)), victim_note(rank));
      });
      page_.list_first(wait->stalled, kMaxListed, "stalled rank", [&](Rank rank) {
        page_.line("  stalled: {} has called it, but its buffer is not ready", format_rank(rank));
      });
    }
    page_.list_first(diagnosis_.silent_nodes, kMaxListed, "silent node", [&](shm::Node node) {
      const auto first = std::ranges::find(group_.ranks, node, &shm::RankInfo::node);
      page_.line("  silent: the daemon of {} does not answer",
                 format_rank(static_cast<Rank>(first - group_.ranks.begin())));
    });
  }

  void write_p2p_requests() {
    std::vector<const shm::RankStatus*> waiting;
    for (const auto& [rank, status] : diagnosis_.ranks) {
      if (status->oldest_p2p_request) waiting.push_back(status);
    }
    std::ranges::stable_sort(waiting, std::greater(),
                             [](auto* it) { return it->oldest_p2p_request->age; });
    page_.list_first(waiting, kMaxListed, "waiting rank", [&](const shm::RankStatus* rank) {
      const shm::AgedCallInfo& call = *rank->oldest_p2p_request;
      const auto peer = diagnosis_.ranks.find(Rank{call.peer});
      page_.line("  rank {}'s {} has been waiting for {}{}", group_.global_rank(rank->rank),
                 format_call(with_global_peer(call, group_)), format_time(call.age),
                 peer == diagnosis_.ranks.end()
                     ? ""
                     : fmt::format("; the last call of {} was {}", format_rank(peer->first),
                                   format_last_call(*peer->second)));
    });
  }

  void write_time() {
    if (group_.views.size() < 2) return write_time("", group_.recent);
    // List the busiest nodes first. The others count their wait for such a node as network time.
    const auto own_work = [](const shm::NodeView* it) {
      double sum = 0;
      for (const Phase phase : {Phase::kQueueing, Phase::kCopying, Phase::kReducing}) {
        sum += seconds(it->recent.phases[static_cast<std::size_t>(phase)]);
      }
      return sum;
    };
    std::vector<const shm::NodeView*> views;
    views.reserve(group_.views.size());
    for (const shm::NodeView& view : group_.views) views.push_back(&view);
    std::ranges::sort(views, {}, &shm::NodeView::node);
    if (views.size() > kMaxListed) std::ranges::stable_sort(views, std::greater(), own_work);
    page_.list_first(views, kMaxListed, "node", [&](const shm::NodeView* view) {
      write_time(fmt::format(" on node {} ({})", index(view->node), host_of(view->node)),
                 view->recent);
    });
  }

  void write_time(const std::string& where, const shm::Totals& recent) {
    double time = 0;
    for (const std::int64_t phase : recent.phases) time += seconds(phase);
    if (time <= 0 || recent.calls == 0) return;
    std::string shares;
    for (std::size_t i = 0; i < recent.phases.size(); ++i) {
      const double percent = 100 * seconds(recent.phases[i]) / time;
      if (percent >= 0.5) shares += fmt::format(", {:.0f}% {}", percent, shm::kPhaseNames[i]);
    }
    const double mean = std::min(time / static_cast<double>(recent.calls), 1e9);
    page_.line("  time{}: {} a call{}", where, format_time(std::llround(mean * 1e9)), shares);
  }

  void write_ranks() {
    std::vector<const shm::RankStatus*> rows;
    rows.reserve(diagnosis_.ranks.size());
    for (const auto& [rank, status] : diagnosis_.ranks) rows.push_back(status);
    if (rows.size() > kMaxRanksShown) {
      std::ranges::stable_sort(rows, std::greater(), &shm::RankStatus::lateness);
    }
    std::size_t width = 4;
    for (const std::string& host : group_.hosts) width = std::max(width, host.size());
    constexpr std::string_view kRow = "  {:>5}  {:<{}}  {:>7}  {:>11}  {:>11}  {}";
    page_.line(kRow, "RANK", "HOST", width, "PID", "COLLECTIVES", "LATE IN ALL", "LAST CALL");
    page_.list_first(rows, kMaxRanksShown, "rank", [&](const shm::RankStatus* rank) {
      const shm::RankInfo& info = group_.ranks.at(index(rank->rank));
      page_.line(kRow, group_.global_rank(rank->rank), host_of(info.node), width, info.pid,
                 rank->collectives, rank->collectives != 0 ? format_time(rank->lateness) : "-",
                 format_last_call(*rank));
    });
  }

  void write_links() {
    std::vector<std::pair<shm::Node, shm::NodeView::Link>> links;
    for (const shm::NodeView& view : group_.views) {
      for (const shm::NodeView::Link& link : view.links) links.emplace_back(view.node, link);
    }
    std::ranges::stable_sort(links, std::greater(),
                             [](const auto& it) { return it.second.status.badness(); });
    page_.list_first(links, kMaxListed, "link", [&](const auto& it) {
      page_.line("  link from node {} ({}) to node {} ({}): {}", index(it.first), host_of(it.first),
                 index(it.second.to), host_of(it.second.to), format_link(it.second.status));
    });
  }

  Page& page_;
  const GroupStatus& group_;
  const JobDiagnosis& job_;
  const GroupDiagnosis diagnosis_;
};

void write_transport(Page& page, const shm::DaemonStatus& daemon) {
  const shm::TransportStatus& transport = daemon.transport;
  if (!daemon.peers.empty() || !transport.fault.empty()) {
    page.line("  transport: {}", plain(format_transport(transport)));
  }
  std::vector<std::string> faults;
  for (const shm::PeerStatus& peer : daemon.peers) {
    for (const shm::PathStatus& path : peer.paths) {
      if (peer.link.is_open && is_down(path)) faults.push_back(format_fault(peer, path));
    }
  }
  page.list_first(faults, kMaxListed, "path",
                  [&](const auto& it) { page.line("  {}", plain(it)); });
}

void write_joiners(Page& page, std::span<const DaemonReport> reports) {
  std::vector<shm::Joiner> all;
  for (const DaemonReport& it : reports) {
    all.insert(all.end(), it.status.joiners.begin(), it.status.joiners.end());
  }
  if (all.empty()) return;
  page.line("");
  page.line("joining, and waiting for other ranks in their store:");
  page.list_first(all, kMaxRanksShown, "rank", [&](const shm::Joiner& it) {
    page.line("  pid {} (uid {}), for {}", it.pid, it.user, format_time(it.age));
  });
}

/// Lists the groups that have ranks here, then those that have failed, then the rest. A group that
/// several daemons of this machine share is listed once.
std::vector<const GroupStatus*> list_groups(std::span<const DaemonReport> reports) {
  std::vector<const GroupStatus*> all;
  for (const DaemonReport& it : reports) {
    for (const GroupStatus& group : it.status.groups) all.push_back(&group);
  }
  std::ranges::stable_sort(all, {}, [](const GroupStatus* it) {
    return std::tuple(it->views.empty(), it->state, it->views.empty() ? it->age : -it->age);
  });
  std::set<std::string> seen;
  std::erase_if(all, [&](const GroupStatus* it) { return !seen.insert(it->id).second; });
  return all;
}

void write_job(Page& page, const JobDiagnosis& it) {
  const shm::JobStatus& job = it.job;
  const bool has_identity = !job.identity.empty() && job.identity != job.name;
  page.line("job {} (id {}, uid {}{}): {} in {}{}", quote(job.name), job.short_id(), job.user,
            has_identity ? ", " + job.identity : "", counted(it.ranks, "rank"),
            counted(it.groups, "group"),
            it.is_running()
                ? fmt::format(" on {}, up {}", counted(it.nodes, "node"), format_time(job.age))
                : fmt::format(", {}", name(it.state)));
  if (it.cause) {
    page.text += format_root_cause(job, it.index, *it.cause) + '\n';
    if (it.cause->is_idle) page.line("  only receives are waiting, so the job may just be idle");
  }
  if (!it.stragglers.empty()) {
    page.line("  straggler: {}", format_straggler(it.index, it.stragglers.front()));
  }
}

}  // namespace

std::string status_as_text(std::span<const DaemonReport> reports) {
  Page page;
  for (const DaemonReport& report : reports) {
    if (!report.error.empty()) continue;
    const shm::DaemonStatus& daemon = report.status;
    page.line("{} at {}: huddled {} on {}, up {}, {}{}",
              daemon.is_private ? "private daemon" : "daemon", report.socket, daemon.release,
              daemon.host, format_time(daemon.uptime), counted(daemon.peers.size(), "peer"),
              daemon.metrics != "off" ? ", metrics at " + daemon.metrics : "");
    write_transport(page, daemon);
  }
  if (page.text.empty()) return {};

  write_joiners(page, reports);

  std::vector<const GroupStatus*> groups = list_groups(reports);
  const auto live = static_cast<std::size_t>(
      std::ranges::count_if(groups, [](const GroupStatus* it) { return !it->views.empty(); }));
  if (live == 0) page.text += "\nno group is running\n";
  const std::size_t hidden = groups.size() - std::min(groups.size(), live + kMaxPastGroups);
  groups.resize(groups.size() - hidden);
  for (const auto& job : list_jobs(reports)) {
    std::vector<const GroupStatus*> own = groups;
    std::erase_if(own, [&](const GroupStatus* it) { return !job->has(*it); });
    if (own.empty()) continue;
    if (own.size() > kMaxGroupsOfJob) {
      std::stable_partition(own.begin(), own.end(), [](const GroupStatus* it) {
        return !it->cause.empty() || std::ranges::any_of(it->views, &shm::NodeView::pending);
      });
    }
    page.line("");
    write_job(page, *job);
    page.list_first(own, kMaxGroupsOfJob, "group", [&](const GroupStatus* group) {
      page.line("");
      GroupPage(page, *group, *job).write();
    });
  }
  if (hidden != 0) page.line("  and {}", counted(hidden, "more past group"));
  return page.text;
}

}  // namespace huddle::cli
