// How a Group takes the loss of ranks and nodes, whether it sees that itself or hears of it.
#include <algorithm>

#include "daemon/groups/group.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {

void Group::depart(const Member& member, const std::optional<shm::Leave>& leave) {
  if (shrink_.drop_candidate(member, /*has_died=*/!leave)) return retire_if_unused();
  if (session_) session_->record_lane_calls();
  // What the rank posted last may give a better cause, such as an abort.
  poll(Clock::now());
  const std::size_t local_rank = membership_.local_rank_of(member).value();
  const Rank rank = membership_.own_ranks()[local_rank];
  membership_.set_member(local_rank, nullptr);
  if (!leave) shrink_.note_death(rank);
  if (session_) session_->mark_dropped(local_rank);
  std::string reason = !leave ? "died" : leave->by_exiting ? "exited" : "has left the group";
  if (stage_ == Stage::kRunning) {
    const auto rejection = session_->pending_rejection(local_rank);
    if (rejection) reason += ", after " + rejection->message;
  }
  const StatusError cause = roster_.blame({rank}, HUDDLE_ERROR_RANK_LOST, reason);

  if (leave && leave->cause) {
    const StatusError& own = *leave->cause;
    // A successor still starts if the rank was lost, as if it had died, so it can be shrunk again.
    if (own.status != HUDDLE_ERROR_RANK_LOST) failure_.abandon_join();
    join_.withdraw(own.culprit == kNobody ? roster_.blame({rank}, own.status, own.message) : own);
  } else if (leave && stage_ == Stage::kRunning && failure_.group_error() == nullptr) {
    announce_leaving(rank, session_->collectives_failed() ? *failure_.collectives_error() : cause);
  } else {
    join_.withdraw(cause);
  }
  if (!shrink_.is_candidate(local_rank)) shrink_.exclude(rank);
  shrink_.advance();
  retire_if_unused();
}

DeliveryCheck Group::watch_delivery() {
  if (!has_ended() || std::ranges::any_of(membership_.members(), std::identity())) return {};
  // A failed group still owes the data of its last good calls, but not to a node that may be the
  // cause of the failure.
  const Duration longest_silence = failure_.group_error() != nullptr ? Duration(1) : peer_timeout_;
  gossip_.flush();
  std::vector<Node> nodes = membership_.contacts();
  std::erase_if(nodes, [this](Node node) {
    return !membership_.is_active(node) || membership_.has_retired(node);
  });
  return membership_.network().watch_delivery(nodes, longest_silence);
}

void Group::announce_leaving(Rank rank, const StatusError& cause) {
  Left left{rank, completed(), cause};
  membership_.announce_to_later_contacts(left);
  for (const Node node : membership_.contacts()) {
    left.also_on_link = session_->p2p().send_rank_left(node, rank);
    membership_.send(node, left);
  }
  left.also_on_link = false;
  on_left(self_, left);
  shrink_.mark_exclusions_sent();
}

void Group::on_left(Node from, const Left& left) {
  // The rank could not have left unless the join had succeeded.
  start();
  if (!membership_.is_on(from, left.rank)) return;
  // The message may be a repetition, which knows nothing of the link.
  const bool is_first_word =
      !membership_.has_left(left.rank) || rumoured_to_have_left_.erase(left.rank) != 0;
  membership_.note_left(left.rank);
  gossip_.add({left.rank, News::Departure::Kind::kLeft});
  gossip_.add(left);
  shrink_.exclude(left.rank);
  if (from != self_) shrink_.advance();
  if (has_ended() || !session_) return;
  if (is_first_word && !left.also_on_link) session_->p2p().forget(left.rank);
  owner_.wake(*this);
  failure_.schedule_collectives_error(left.completed, left.cause);
  if (stage_ == Stage::kRunning && !membership_.is_active(self_)) {
    log::info("group ", quote(roster_.name), " ended after ", completed(), " collectives");
    session_->fail(*failure_.collectives_error());
    stats_->close(nullptr);
    end();
  }
}

void Group::on_ended(Node from, const Ended& ended) {
  membership_.deactivate(from);
  ended.started ? start() : failure_.abandon_join();
  gossip_.add(ended);
  shrink_.on(from, ended);
  failure_.on(ended);
}

void Group::on_news(Node from, const News& news) {
  if (membership_.overlay().add_mutual(from)) gossip_.greet_new_neighbours();
  if (news.left || (news.ended && news.ended->started)) start();
  if (news.left && stage_ == Stage::kRunning) {
    failure_.schedule_collectives_error(news.left->completed, news.left->cause);
  }
  for (const News::Departure& departure : news.departures) {
    if (!membership_.exists(departure.rank) || membership_.is_on(self_, departure.rank)) continue;
    if (departure.kind == News::Departure::Kind::kLeft) {
      if (gossip_.add(departure)) on_hearsay_of_leaving(departure.rank);
    } else if (departure.kind <= News::Departure::Kind::kDead) {
      shrink_.on(departure);
    }
  }
  if (news.left) gossip_.add(*news.left);
  if (news.ended) {
    if (!news.ended->started) failure_.abandon_join();
    gossip_.add(*news.ended);
    failure_.on(*news.ended);
  }
  owner_.wake(*this);
  shrink_.advance();
  retire_if_unused();
}

void Group::on_hearsay_of_leaving(Rank rank) {
  membership_.note_left(rank);
  shrink_.exclude(rank);
  if (stage_ != Stage::kRunning) return;
  // A node with which this one has had a link says it itself, and whether the link has more.
  const Node node = roster_.ranks[index(rank)].node;
  if (membership_.may_listen(node) && membership_.network().link_to(node).bytes_received != 0) {
    rumoured_to_have_left_.insert(rank);
  } else {
    session_->p2p().forget(rank);
  }
}

void Group::on_retired(Node node) {
  if (stage_ != Stage::kRunning || failure_.group_error() != nullptr) return;
  // Otherwise the group has failed there, or a first rank has left, and that news is on its way.
  if (!session_->collectives_failed()) return;
  membership_.deactivate(node);
  for (const Rank rank : roster_.ranks_on(node)) {
    if (!membership_.has_left(rank) || rumoured_to_have_left_.erase(rank) != 0) {
      session_->p2p().forget(rank);
    }
  }
  owner_.wake(*this);
}

bool Group::keeps(Node node, Time unused_since) const {
  return (membership_.overlay().neighbours().contains(node) && !shrink_.is_out(node)) ||
         stage_ == Stage::kJoining ||
         (stage_ == Stage::kRunning && session_->waiting_since(node) <= unused_since);
}

bool Group::depends_on(Node node) const {
  if (shrink_.has_begun()) return shrink_.awaits(node);
  if (stage_ == Stage::kJoining) return join_.depends_on(node);
  return stage_ == Stage::kRunning && membership_.is_active(node);
}

bool Group::gives_up_on(Node node, const Silence& silence) const {
  const Duration limit = std::min<Duration>(peer_timeout_, silence.limit);
  if (shrink_.has_begun() && shrink_.awaits(node) &&
      silence.length >= std::min(limit, shrink_.patience_with(node))) {
    return true;
  }
  if (may_have_left_unheard(node) && silence.length >= silence.limit) return true;
  const Time waiting_since = stage_ == Stage::kRunning ? session_->waiting_since(node)
                             : stage_ == Stage::kJoining && join_.depends_on(node)
                                 ? stats_->created()
                                 : kNever;
  return silence.length >= limit && waiting_since <= Clock::now() - limit;
}

// When many nodes leave at once and their daemons are killed, the news of some may be lost. Had one
// of them died in the group instead, its own neighbours would have said so.
bool Group::may_have_left_unheard(Node node) const {
  const GroupRegistration& network = membership_.network();
  return stage_ == Stage::kRunning && session_->collectives_failed() && node != self_ &&
         !membership_.has_heard(node) && membership_.is_active(node) &&
         (network.is_one_way(node) || network.link_to(node).is_lost);
}

void Group::node_lost(Node node, const std::string& reason, bool may_lack_frames) {
  shrink_.exclude_node(node);
  if (may_have_left_unheard(node)) return on_retired(node);
  const bool lacks_frames =
      may_lack_frames && !membership_.has_last_frame(node) && completed() < failure_.call_limit();
  if (!membership_.is_active(node) && !lacks_frames) {
    // The group does not need that node any more. But a RankLeft that has not come over the link by
    // now never will, so the sends and receives that name its ranks must fail.
    poll(Clock::now());
    if (stage_ != Stage::kRunning || failure_.group_error() != nullptr) return;
    for (const Rank rank : roster_.ranks_on(node)) session_->p2p().forget(rank);
    return owner_.wake(*this);
  }
  StatusError cause =
      membership_.blame_node(node, HUDDLE_ERROR_DAEMON_LOST, "cannot be reached: " + reason);
  if (node == JoinProtocol::kCoordinator) return failure_.fail(std::move(cause));
  join_.withdraw(std::move(cause));
}

}  // namespace huddle::daemon
