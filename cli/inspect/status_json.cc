// The keys are part of the public interface. Times are in seconds.
#include <nlohmann/json.hpp>

#include "cli/inspect/diagnosis.h"
#include "cli/inspect/format.h"
#include "cli/inspect/status.h"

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

Json ranks_of(const shm::GroupStatus& group, const Diagnosis& diagnosis) {
  Json ranks = Json::array();
  for (std::size_t i = 0; i < group.ranks.size(); ++i) {
    Json rank{{"rank", i}, {"node", group.ranks[i].node}, {"pid", group.ranks[i].pid}};
    if (const auto found = diagnosis.ranks.find(static_cast<shm::Rank>(i));
        found != diagnosis.ranks.end()) {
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

Json json_of(const shm::GroupStatus& group) {
  const Diagnosis diagnosis(group);
  Json waiting;
  if (diagnosis.wait) {
    waiting = json_of(diagnosis.wait->call);
    waiting["missing"] = diagnosis.wait->missing;
    waiting["stalled"] = diagnosis.wait->stalled;
  }
  Json straggler;
  if (const auto& late = diagnosis.straggler) {
    straggler = {{"rank", late->rank},
                 {"held_up", late->calls},
                 {"among", late->among},
                 {"mean_lateness", seconds(late->total) / static_cast<double>(late->calls)}};
  }
  return {{"name", plain(group.name)},
          {"id", group.id},
          {"uid", group.user},
          {"size", group.size},
          {"state", name(group.state)},
          {"age", seconds(group.age)},
          {"cause", group.cause.empty() ? Json() : Json(plain(group.cause))},
          {"oldest_collective", std::move(waiting)},
          {"straggler", std::move(straggler)},
          {"total", json_of(group.totals)},
          {"recent", json_of(group.recent)},
          {"nodes", nodes_of(group)},
          {"ranks", ranks_of(group, diagnosis)}};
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
               {"groups", Json::array()},
               {"joining", Json::array()},
               {"peers", Json::array()},
               {"users", Json::array()}});
  for (const shm::GroupStatus& group : daemon.groups) json["groups"].push_back(json_of(group));
  for (const shm::Joiner& it : daemon.joiners) {
    json["joining"].push_back({{"pid", it.pid}, {"uid", it.user}, {"age", seconds(it.age)}});
  }
  for (const shm::PeerStatus& peer : daemon.peers) {
    json["peers"].push_back(
        with_link({{"address", peer.address}, {"host", plain(peer.host)}}, peer.link));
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
