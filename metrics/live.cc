#include "metrics/live.h"

#include <algorithm>
#include <deque>
#include <map>

namespace huddle::metrics {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;
using Labels = std::vector<prometheus::ClientMetric::Label>;

/// These bound the number of series. Of a group's ranks, those with the most lateness are listed.
constexpr std::size_t kMaxGroupsPerUser = 256;
constexpr std::size_t kMaxRanksPerGroup = 64;
/// A collective that has been pending this long has its series in any group, for the alert's sake.
constexpr std::int64_t kAlwaysListedAge = 1'000'000'000;

double seconds(std::int64_t nanoseconds) { return static_cast<double>(nanoseconds) / 1e9; }

Labels with(Labels labels, const char* name, std::string_view value) {
  labels.push_back({name, std::string(value)});
  return labels;
}

void put(MetricFamily& family, Labels labels, auto value) {
  prometheus::ClientMetric& series = family.metric.emplace_back();
  series.label = std::move(labels);
  series.counter.value = series.gauge.value = static_cast<double>(value);
}

/// Prometheus keeps the label `job` for itself.
Labels labels_of(const shm::GroupStatus& group) {
  return {{"group", group.name},
          {"group_id", group.id},
          {"job_name", group.job.name},
          {"job_id", group.job.short_id()},
          {"uid", concat(group.user)}};
}

/// What a node's ranks have pending in one group.
struct Backlog {
  explicit Backlog(const shm::NodeView& view)
      : calls(view.pending), oldest_collective(view.oldest ? view.oldest->age : 0) {
    oldest = oldest_collective;
    for (const shm::RankStatus& rank : view.ranks) {
      calls += rank.p2p_requests;
      if (rank.oldest_p2p_request) oldest = std::max(oldest, rank.oldest_p2p_request->age);
    }
  }

  std::uint64_t calls;
  std::int64_t oldest_collective;
  std::int64_t oldest;
};

/// Builds the series of one scrape. The members at the end of the class declare the metrics.
class SeriesBuilder {
 public:
  explicit SeriesBuilder(const shm::DaemonStatus& status) {
    std::map<std::uint32_t, std::size_t> groups_of;
    std::uint64_t calls = 0;
    std::int64_t oldest = 0;
    std::size_t unlisted = 0;
    for (const shm::GroupStatus& group : status.groups) {
      const Backlog backlog(group.views.front());
      calls += backlog.calls;
      oldest = std::max(oldest, backlog.oldest);
      if (++groups_of[group.user] <= kMaxGroupsPerUser) {
        add(group, backlog);
        continue;
      }
      ++unlisted;
      if (backlog.oldest_collective >= kAlwaysListedAge) {
        put(group_oldest_, labels_of(group), seconds(backlog.oldest_collective));
      }
    }
    put(calls_, {}, calls);
    put(oldest_, {}, seconds(oldest));
    put(unlisted_, {}, unlisted);
    for (const shm::PeerStatus& peer : status.peers) add(peer);
    for (const shm::UserStatus& user : status.users) add(user);
  }

  std::vector<MetricFamily> take() {
    std::vector<MetricFamily> families;
    for (MetricFamily& family : families_) {
      if (!family.metric.empty()) families.push_back(std::move(family));
    }
    return families;
  }

 private:
  void add(const shm::GroupStatus& group, const Backlog& backlog) {
    const Labels labels = labels_of(group);
    put(group_ranks_, labels, group.size);
    put(group_operations_, labels, group.totals.calls);
    put(group_bytes_, labels, group.totals.bytes);
    for (std::size_t i = 0; i < shm::kPhaseNames.size(); ++i) {
      put(group_phases_, with(labels, "phase", shm::kPhaseNames[i]),
          seconds(group.totals.phases[i]));
    }
    put(group_calls_, labels, backlog.calls);
    put(group_oldest_, labels, seconds(backlog.oldest_collective));
    put(group_oldest_call_, labels, seconds(backlog.oldest));

    std::vector<shm::Lateness> ranks = group.remote_lateness;
    for (const shm::RankStatus& rank : group.views.front().ranks) {
      ranks.push_back({rank.rank, rank.lateness});
    }
    std::ranges::stable_sort(ranks, std::greater(), &shm::Lateness::total);
    ranks.resize(std::min(ranks.size(), kMaxRanksPerGroup));
    for (const shm::Lateness& rank : ranks) {
      put(lateness_,
          with(with(labels, "rank", concat(rank.rank)), "global_rank",
               concat(group.global_rank(rank.rank))),
          seconds(rank.total));
    }
  }

  void add(const shm::PeerStatus& peer) {
    const Labels labels{{"peer", peer.address},
                        {"peer_host", plain(peer.host)},
                        {"peer_id", peer.id.hex().substr(0, 12)}};
    put(peer_sent_, labels, peer.link.bytes_sent);
    put(peer_received_, labels, peer.link.bytes_received);
    const auto count_paths = [&](bool are_up) {
      return std::ranges::count_if(peer.paths,
                                   [&](const auto& it) { return (it.connections != 0) == are_up; });
    };
    put(peer_paths_, with(labels, "state", "up"), count_paths(true));
    put(peer_paths_, with(labels, "state", "down"), count_paths(false));
    put(peer_silence_, labels, seconds(peer.link.silence));
    if (peer.link.round_trip != 0) put(peer_round_trip_, labels, seconds(peer.link.round_trip));
  }

  void add(const shm::UserStatus& user) {
    const Labels labels{{"uid", concat(user.user)}};
    put(user_memory_, labels, user.uses.front().used);
    for (const shm::UserStatus::Use& use : user.uses) {
      if (!use.quota) continue;
      put(user_quota_, with(labels, "resource", use.resource),
          static_cast<double>(use.used) / std::max(static_cast<double>(*use.quota), 1.0));
    }
  }

  MetricFamily& gauge(const char* name, const char* help) {
    return families_.emplace_back(MetricFamily{name, help, MetricType::Gauge});
  }
  MetricFamily& counter(const char* name, const char* help) {
    return families_.emplace_back(MetricFamily{name, help, MetricType::Counter});
  }

  std::deque<MetricFamily> families_;
  MetricFamily& calls_ =
      gauge("huddle_calls_in_flight", "Collectives, sends and receives that are pending here.");
  MetricFamily& oldest_ = gauge("huddle_oldest_call_age_seconds", "The age of the oldest of them.");
  MetricFamily& unlisted_ =
      gauge("huddle_groups_unlisted", "Groups with no series, because their user has too many.");
  MetricFamily& group_ranks_ = gauge("huddle_group_ranks", "A group's ranks, on all nodes.");
  MetricFamily& group_operations_ =
      counter("huddle_group_operations_total", "A group's calls that have succeeded here.");
  MetricFamily& group_bytes_ = counter("huddle_group_bytes_total", "The size of those calls.");
  MetricFamily& group_phases_ =
      counter("huddle_group_phase_seconds_total", "The time of those calls, by what it went on.");
  MetricFamily& group_calls_ =
      gauge("huddle_group_calls_in_flight", "A group's calls that are pending here.");
  MetricFamily& group_oldest_ = gauge("huddle_group_oldest_collective_age_seconds",
                                      "The age of a group's oldest pending collective, or 0.");
  MetricFamily& group_oldest_call_ = gauge("huddle_group_oldest_call_age_seconds",
                                           "The same, with sends and receives counted too.");
  MetricFamily& lateness_ =
      counter("huddle_rank_lateness_seconds_total",
              "The time in which a rank had not made a collective that another had.");
  MetricFamily& peer_sent_ =
      counter("huddle_peer_sent_bytes_total", "Bytes sent over the data link to a peer.");
  MetricFamily& peer_received_ =
      counter("huddle_peer_received_bytes_total", "Bytes received over the data link from a peer.");
  MetricFamily& peer_paths_ =
      gauge("huddle_peer_paths", "The paths of the data link to a peer that are up, and down.");
  MetricFamily& peer_round_trip_ =
      gauge("huddle_peer_round_trip_seconds", "The median round trip of the last 8 heartbeats.");
  MetricFamily& peer_silence_ =
      gauge("huddle_peer_silence_seconds", "How long a peer that a group needs has been silent.");
  MetricFamily& user_memory_ =
      gauge("huddle_user_memory_bytes", "Memory that the daemon maps or holds for a user.");
  MetricFamily& user_quota_ =
      gauge("huddle_user_quota_ratio", "How much of a quota a user has taken.");
};

}  // namespace

std::vector<MetricFamily> live_series(const shm::DaemonStatus& status) {
  return SeriesBuilder(status).take();
}

}  // namespace huddle::metrics
