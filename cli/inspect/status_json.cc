// The keys are part of the public interface. Times are in seconds.
#include <nlohmann/json.hpp>

#include "cli/inspect/group_diagnosis.h"
#include "cli/inspect/job_diagnosis.h"
#include "cli/inspect/status.h"
#include "diagnosis/explanation.h"
#include "diagnosis/format.h"

namespace huddle::cli {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const std::optional<shm::AgedCallInfo>& call) {
  if (!call) return nullptr;
  Json json{{"op", name(call->op)}};
  if (is_p2p(call->op)) {
    json["peer"] = call->peer < 0 ? Json() : Json(call->peer);
    json["tag"] = call->tag;
  } else {
    json["number"] = call->number + 1;
  }
  json["bytes"] = call->bytes;
  json["age"] = seconds(call->age);
  return json;
}

Json json_of(const shm::Totals& totals) {
  Json json{{"calls", totals.calls}, {"bytes", totals.bytes}};
  for (std::size_t i = 0; i < totals.phases.size(); ++i) {
    json["phases"][std::string(shm::kPhaseNames[i])] = seconds(totals.phases[i]);
  }
  return json;
}

Json json_of(const shm::GpuUse& use) {
  if (use.calls == decltype(use.calls){}) return nullptr;
  Json json{{"reductions_by_kernel", use.reductions.front()}};
  for (std::size_t i = 1; i < use.reductions.size(); ++i) {
    json["reductions_through_host"][std::string(shm::kHostReasonNames[i])] = use.reductions[i];
  }
  for (std::size_t i = 0; i < use.calls.size(); ++i) {
    json["calls"][std::string(shm::kGpuPathNames[i])] = use.calls[i];
  }
  json["fault"] = use.fault.empty() ? Json() : Json(plain(use.fault));
  return json;
}

Json with_link(Json json, const shm::LinkStatus& link) {
  json.update({{"state", link.is_lost      ? "lost"
                         : link.is_reached ? "up"
                                           : "connecting"},
               {"round_trip", link.round_trip != 0 ? Json(seconds(link.round_trip)) : Json()},
               {"silence", seconds(link.silence)},
               {"bytes_sent", link.bytes_sent},
               {"bytes_received", link.bytes_received}});
  return json;
}

Json ranks_of(const shm::GroupStatus& group, const GroupDiagnosis& views) {
  Json ranks = Json::array();
  for (std::size_t i = 0; i < group.ranks.size(); ++i) {
    Json rank{{"rank", i},
              {"global_rank", group.global_rank(static_cast<int>(i))},
              {"node", group.ranks[i].node},
              {"pid", group.ranks[i].pid}};
    if (const auto found = views.ranks.find(static_cast<shm::Rank>(i));
        found != views.ranks.end()) {
      const shm::RankStatus& status = *found->second;
      rank.update({{"gone", status.is_gone},
                   {"collectives", status.collectives},
                   {"lateness", seconds(status.lateness)},
                   {"last_call", json_of(status.last)},
                   {"sends_and_receives_in_flight", status.p2p_requests},
                   {"oldest_send_or_receive", json_of(status.oldest_p2p_request)}});
    }
    ranks.push_back(std::move(rank));
  }
  return ranks;
}

Json nodes_of(const shm::GroupStatus& group) {
  Json nodes = Json::array();
  for (const std::string& host : group.hosts) {
    nodes.push_back({{"node", nodes.size()}, {"host", plain(host)}, {"answered", false}});
  }
  for (const shm::NodeView& view : group.views) {
    Json links = Json::array();
    for (const auto& link : view.links) links.push_back(with_link({{"to", link.to}}, link.status));
    nodes.at(index(view.node))
        .update({{"answered", true},
                 {"completed", view.completed},
                 {"collectives_in_flight", view.pending},
                 {"recent", json_of(view.recent)},
                 {"links", std::move(links)}});
  }
  return nodes;
}

Json json_of(const diagnosis::JobStraggler& late, std::int32_t rank) {
  const shm::Straggler& in_group = late.in_group;
  return {{"rank", rank},
          {"global_rank", late.rank},
          {"group", plain(late.group->name)},
          {"held_up", in_group.calls},
          {"among", in_group.among},
          {"mean_lateness", seconds(in_group.total) / static_cast<double>(in_group.calls)},
          {"cost", seconds(late.cost)},
          {"span", seconds(late.span)}};
}

Json json_of(const diagnosis::GroupCall& call) {
  Json json = json_of(std::optional<shm::AgedCallInfo>(call));
  json["group"] = plain(call.group);
  return json;
}

Json root_cause_of(const JobDiagnosis& job) {
  constexpr std::array kFaults{"silent_node", "silent_link", "gone",     "stalled",
                               "awaits_gpu",  "absent",      "under_way"};
  const diagnosis::RootCause& cause = *job.cause;
  Json json{{"text", diagnosis::Explanation(job.index, cause).summary},
            {"waited", seconds(cause.waited)},
            {"idle", cause.is_idle},
            {"cycle", cause.is_cycle},
            {"culprits", Json::array()},
            {"victims", Json::array()}};
  for (const auto& culprit : cause.culprits) {
    const diagnosis::JobIndex::Rank* rank = job.index.find(culprit.rank);
    json["culprits"].push_back(
        {{"rank", culprit.rank},
         {"pid", rank != nullptr ? Json(rank->process->pid) : Json()},
         {"host", rank != nullptr ? Json(plain(rank->node->host)) : Json()},
         {"state", rank != nullptr ? diagnosis::state_of(*rank->process) : "unknown"},
         {"fault", kFaults.at(static_cast<std::size_t>(culprit.fault))},
         {"holds_up", json_of(culprit.call)},
         {"last_call", rank != nullptr && rank->last ? json_of(*rank->last) : Json()}});
  }
  for (const auto& victim : cause.victims) {
    json["victims"].push_back(
        {{"rank", victim.rank}, {"waits_for", victim.waits_for}, {"call", json_of(victim.call)}});
  }
  return json;
}

Json json_of(const JobDiagnosis& it) {
  const shm::JobStatus& job = it.job;
  const auto* late = it.stragglers.empty() ? nullptr : &it.stragglers.front();
  return {{"name", plain(job.name)},
          {"id", job.short_id()},
          {"identity", job.identity.empty() ? Json() : Json(plain(job.identity))},
          {"uid", job.user},
          {"state", name(it.state)},
          {"age", seconds(job.age)},
          {"size", it.ranks},
          {"stuck", it.is_stuck},
          {"root_cause", it.cause ? root_cause_of(it) : Json()},
          {"straggler", late != nullptr ? json_of(*late, late->rank) : Json()}};
}

Json json_of(const shm::GroupStatus& group, const JobDiagnosis& job) {
  const GroupDiagnosis views(group);
  Json global_ranks = Json::array();
  for (int rank = 0; std::cmp_less(rank, group.size); ++rank)
    global_ranks.push_back(group.global_rank(rank));
  Json waiting;
  if (views.wait) {
    waiting = json_of(views.wait->call);
    waiting["missing"] = views.wait->missing;
    waiting["stalled"] = views.wait->stalled;
  }
  Json straggler;
  if (const diagnosis::JobStraggler* late = job.straggler_in(group)) {
    straggler = json_of(*late, static_cast<std::int32_t>(late->in_group.rank));
  }
  return {{"name", plain(group.name)},
          {"id", group.id},
          {"job", plain(group.job.name)},
          {"job_id", group.job.short_id()},
          {"uid", group.user},
          {"size", group.size},
          {"global_ranks", std::move(global_ranks)},
          {"state", name(group.state)},
          {"age", seconds(group.age)},
          {"cause", group.cause.empty() ? Json() : Json(plain(group.cause))},
          {"oldest_collective", std::move(waiting)},
          {"straggler", std::move(straggler)},
          {"total", json_of(group.totals)},
          {"recent", json_of(group.recent)},
          {"gpu", json_of(group.gpu)},
          {"nodes", nodes_of(group)},
          {"ranks", ranks_of(group, views)}};
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(plain(text)); }

Json json_of(const shm::TransportStatus& transport) {
  return {{"setting", name_of(transport.choice)},
          {"provider", text_or_null(transport.provider)},
          {"fault", text_or_null(transport.fault)},
          {"io_threads", transport.io_threads}};
}

Json json_of(const shm::PathStatus& path) {
  return {{"transport", path.is_fabric ? "fabric" : "tcp"},
          {"local", text_or_null(path.local)},
          {"remote", text_or_null(path.remote)},
          {"connections", path.connections},
          {"bytes_sent", path.bytes_sent},
          {"fault", text_or_null(path.fault)}};
}

Json json_of(const DaemonReport& report) {
  Json json{{"socket", plain(report.socket)}};
  if (!report.error.empty()) {
    json["error"] = plain(report.error);
    return json;
  }
  const shm::DaemonStatus& daemon = report.status;
  json.update({{"host", plain(daemon.host)},
               {"version", daemon.release},
               {"private", daemon.is_private},
               {"uptime", seconds(daemon.uptime)},
               {"listen", daemon.listen},
               {"metrics", daemon.metrics},
               {"transport", json_of(daemon.transport)},
               {"jobs", Json::array()},
               {"groups", Json::array()},
               {"joining", Json::array()},
               {"peers", Json::array()},
               {"users", Json::array()}});
  const JobDiagnoses jobs = list_jobs({&report, 1});
  for (const auto& job : jobs) json["jobs"].push_back(json_of(*job));
  for (const shm::GroupStatus& group : daemon.groups) {
    const auto job = std::ranges::find_if(jobs, [&](const auto& it) { return it->has(group); });
    if (job != jobs.end()) json["groups"].push_back(json_of(group, **job));
  }
  for (const shm::Joiner& it : daemon.joiners) {
    json["joining"].push_back({{"pid", it.pid}, {"uid", it.user}, {"age", seconds(it.age)}});
  }
  for (const shm::PeerStatus& peer : daemon.peers) {
    Json entry = with_link({{"address", peer.address}, {"host", plain(peer.host)}}, peer.link);
    entry["paths"] = Json::array();
    for (const shm::PathStatus& path : peer.paths) entry["paths"].push_back(json_of(path));
    json["peers"].push_back(std::move(entry));
  }
  for (const shm::UserStatus& user : daemon.users) {
    Json uses{{"uid", user.user}};
    for (const auto& use : user.uses) {
      uses[use.resource] = {{"used", use.used}, {"quota", use.quota ? Json(*use.quota) : Json()}};
    }
    json["users"].push_back(std::move(uses));
  }
  return json;
}

}  // namespace

std::string status_as_json(std::span<const DaemonReport> reports) {
  Json json{{"format", 1}, {"daemons", Json::array()}};
  for (const DaemonReport& report : reports) json["daemons"].push_back(json_of(report));
  return json.dump(2) + '\n';
}

}  // namespace huddle::cli
