#include "daemon/groups/group.h"
#include "base/codec.h"
#include "daemon/keys/route_token.h"

#include <algorithm>

#include "daemon/groups/roster_check.h"
#include "daemon/runtime/log.h"

namespace huddle::daemon {
namespace {

constexpr std::chrono::seconds kLingerAfterFailedJoin{5};

template <class... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};
template <class... Handlers>
Overloaded(Handlers...) -> Overloaded<Handlers...>;

/// An estimate of the memory that the daemon keeps for a group, apart from its control segment.
std::uint64_t footprint(const shm::Roster& roster, Node self) {
  std::uint64_t bytes =
      (64 << 10) + 192 * roster.ranks.size() + CallLog::bytes(roster.ranks_on(self).size());
  for (const auto& node : roster.nodes) {
    bytes += 1024 + node->network.size() + 64 * (node->addresses.size() + node->rules.size());
  }
  return bytes;
}

StatusError cause_of(const std::exception& error, const Membership& membership) {
  const auto blame_this_node = [&](const std::string& reason) {
    return membership.blame_node(membership.self(), HUDDLE_ERROR_QUOTA, reason);
  };
  if (const auto* own = dynamic_cast<const StatusError*>(&error)) {
    const bool is_exhaustion = own->status == HUDDLE_ERROR_QUOTA && own->culprit == kNobody;
    return is_exhaustion ? blame_this_node("cannot go on: " + own->message) : *own;
  }
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr) {
    return blame_this_node("ran the daemon out of memory");
  }
  return {HUDDLE_ERROR_SYSTEM, concat("the daemon found a fault in itself: ", error.what())};
}

}  // namespace

Group::Group(const Services& services, Owner& owner, Jobs& jobs, shm::Roster roster,
             const Token& id, Account& account, std::int64_t join_timeout_ms)
    : services_(services),
      owner_(owner),
      jobs_(jobs),
      roster_(std::move(roster)),
      id_(id),
      self_(check_roster(roster_, services.identity.id(), account.user())),
      account_(account),
      group_charge_(account.charge(Resource::kGroups, 1)),
      memory_charge_(account.charge(Resource::kMemory, footprint(roster_, self_))),
      stats_(std::make_shared<GroupStats>(roster_, id_, self_, account.user())),
      job_(jobs.job_for(stats_->job(), account.user())),
      membership_(roster_, self_, id_, services.loop, services.network, account, *this),
      gossip_(services.loop, membership_, [this] { retire_if_unused(); }),
      routes_(
          services.network.transport(), share(), membership_.network(),
          [this] { owner_.wake(*this); },
          [this] { return session_ && session_->has_aborted_rank(); }),
      failure_(services.loop, *this),
      diagnosis_(services.loop, membership_, failure_, job_->surveys, stats_->id(),
                 [this](Time now) {
                   discount_suspension(now);
                   owner_.wake(*this);
                   poll(now);
                 }),
      shrink_(services.loop, *this, id_, membership_, gossip_, failure_, diagnosis_),
      join_(services.loop, membership_, failure_, shrink_, join_timeout_ms, [this] { start(); }),
      suspension_(services.loop, membership_.own_ranks().size()),
      views_(membership_, *stats_, suspension_),
      linger_(services.loop, [this] { retire_if_unused(); }) {
  Jobs::add(*job_, *this);
}

Group::~Group() { jobs_.remove(job_, *this); }

Share Group::share() const {
  return {account_.user(), account_.weight(), id_.words[0], roster_.weight};
}

void Group::guarded(const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    failure_.fail(cause_of(error, membership_));
  }
}

shm::GroupStatus Group::status(Time now, bool in_full) const {
  shm::GroupStatus status = views_.status(running_session(), now, in_full);
  if (stage_ == Stage::kJoining) status.state = shm::GroupStatus::State::kJoining;
  return status;
}

std::optional<std::int32_t> Group::find_rank(const shm::FindRank& wanted, uid_t user) const {
  if (stage_ != Stage::kRunning || user != account_.user() ||
      roster_.rendezvous_id != wanted.rendezvous_id ||
      std::cmp_not_equal(roster_.ranks.size(), wanted.size) ||
      !membership_.is_on(self_, wanted.rank) ||
      roster_.global_rank(wanted.rank) != wanted.global_rank) {
    return std::nullopt;
  }
  return roster_.ranks[index(wanted.rank)].pid;
}

// Joining.

void Group::attach(Member& member, const shm::Attach& request, uid_t user,
                   const shm::Attached& answer) {
  const Rank rank = request.rank;
  if (user != account_.user()) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT, "the group belongs to another user");
  }
  if (const StatusError* cause = failure_.group_error()) throw StatusError(*cause);
  const auto local_rank = membership_.local_rank_of(rank);
  if (!local_rank || membership_.members()[*local_rank] != nullptr || session_) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      concat("rank ", rank, " has no free place on this node"));
  }
  if (request.peer_timeout_ms != 0) peer_timeout_ = Timeouts::Milliseconds(request.peer_timeout_ms);
  membership_.set_member(*local_rank, &member);
  member.belongs_to(this);
  member.reply(answer, {});
  join_.note_progress();
  if (std::ranges::all_of(membership_.members(), std::identity())) open_session();
}

void Group::send_roster(Member& member) {
  if (!shared_roster_) {
    shm::Roster roster = roster_;
    roster.secret = {};
    shared_roster_ = shm::create_segment_with("huddle-roster", encode(roster));
  }
  member.reply(shm::FoundRoster{.is_here = true}, std::array{shared_roster_.get()});
}

void Group::open_session() {
  shared_roster_.reset();
  guarded([this] {
    session_.emplace(services_, roster_, self_, membership_.members(), account_, share(), routes_,
                     *stats_, [this] { owner_.wake(*this); });
    join_.on_control_segment_created();
    session_->hand_out_control_segment(id_, peer_timeout_);
  });
}

void Group::note_control_segment_mapped(const Member& member) {
  if (const auto local_rank = membership_.local_rank_of(member)) {
    join_.on_control_segment_mapped(*local_rank);
  }
}

void Group::start() {
  if (stage_ != Stage::kJoining || !session_) return;
  stage_ = Stage::kRunning;
  has_started_ = true;
  membership_.note_known_everywhere();
  membership_.announce(Start{});
  join_.stop();
  failure_.start(*session_);
  diagnosis_.start(*session_);
  owner_.wake(*this);
  session_->measure_window();
  membership_.reply_to_members(shm::Joined{});
  log::info("group ", quote(roster_.name), " started: ", roster_.ranks.size(), " ranks on ",
            roster_.nodes.size(), " nodes, ", membership_.own_ranks().size(), " here");
}

// Running.

bool Group::poll(Time now) {
  if (!session_ || stage_ == Stage::kJoining) return false;
  bool worked = true;
  guarded([&] { worked = session_->advance(now, failure_.call_limit()); });
  failure_.apply();
  if (session_ && session_->needs_polling()) owner_.wake(*this);
  if (failure_.collectives_error() != nullptr || has_ended()) report_failed_calls();
  if (stage_ == Stage::kRunning && session_->has_drained()) stop();
  if (stage_ == Stage::kRunning) diagnosis_.watch(session_->take_new_deadline());
  return worked;
}

void Group::catch_up(Time now) {
  if (!session_) return;
  session_->record_lane_calls();
  const bool may_have_news = session_->control_segment().has_p2p_lane() ||
                             failure_.collectives_error() != nullptr || has_ended();
  if (may_have_news && poll(now)) owner_.wake(*this);
}

void Group::heartbeat() {
  if (session_) session_->heartbeat();
  discount_suspension(Clock::now());
}

void Group::discount_suspension(Time now) {
  const bool is_running = stage_ == Stage::kRunning;
  const Duration length =
      suspension_.measure(now, is_running ? &session_->control_segment() : nullptr);
  if (is_running && length != Duration()) session_->postpone_deadlines(length, now);
}

bool Group::try_to_sleep(Time now) {
  if (!session_) return true;
  if (session_->needs_polling()) return false;
  // A rank that posted just before the doorbell was armed has not rung, so look once more.
  session_->doorbell().arm();
  if (!poll(now) && !(session_ && session_->needs_polling())) return true;
  on_wake();
  return false;
}

void Group::on_wake() {
  if (session_ && stage_ != Stage::kJoining) session_->doorbell().disarm();
}

void Group::link_opened() {
  guarded([this] { join_.on_link_opened(); });
}

void Group::on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) {
  if (header.kind == FrameKind::kLast) {
    // That node may go before it has acknowledged frames that came by another connection.
    routes_.release_sends(from);
    return membership_.note_last_frame(from);
  }
  if (!session_) return;
  guarded([&] { session_->on_frame(from, header, std::move(payload)); });
  owner_.wake(*this);
}

void Group::on_message(Node from, const GroupMessage& message) {
  const Overloaded dispatch{
      [&](const Hello& hello) {
        membership_.on(from, hello);
        join_.on(from, hello);
        if (hello.is_reply) return;
        gossip_.start_again_with(from);
        shrink_.start_again_with(from);
        shrink_.advance();
      },
      [&](const Ready& ready) { join_.on(from, ready); },
      [&](const Withdrawal& withdrawal) { join_.on(from, withdrawal); },
      [&](const OpenLinks& open_links) { join_.on(from, open_links); },
      [&](const Start&) { start(); },
      [&](const Ended& ended) { on_ended(from, ended); },
      [&](const Left& left) { on_left(from, left); },
      [&](const News& news) { on_news(from, news); },
      [&](const TimeoutQuery& query) { diagnosis_.on(from, query); },
      [&](const TimeoutReport& report) { diagnosis_.on(from, report); },
      [&](const ShrinkVote& vote) {
        // Only a node that has started can vote, and its vote may overtake node 0's Start.
        start();
        has_started_ ? shrink_.on(from, vote) : membership_.send(from, UnknownGroup{});
      },
      [&](const Excluded& excluded) { shrink_.on(from, excluded); },
      [&](const UnknownGroup& unknown) {
        join_.on(from, unknown);
        if (!has_started_) return;
        membership_.note_retired(from);
        shrink_.exclude_node(from);
        on_retired(from);
      },
  };
  membership_.note_heard(from);
  guarded([&] { std::visit(dispatch, message); });
}

// Losing ranks and nodes.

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

// Ending.

void Group::stop() {
  failure_.fail(membership_.blame_node(self_, HUDDLE_ERROR_DAEMON_LOST,
                                       "cannot go on: the daemon was stopped"));
}

void Group::drain() {
  if (stage_ != Stage::kRunning) return stop();
  const Time now = Clock::now();
  session_->drain(now);
  owner_.wake(*this);
  poll(now);
}

// A rank that leaves is no failure of the job's, unless a call fails for lack of it.
void Group::report_failed_calls() {
  const StatusError* cause = failure_.group_error();
  if (cause == nullptr) cause = failure_.collectives_error();
  if (cause == nullptr) return;
  std::vector<std::int32_t> victims;
  for (std::size_t local_rank = 0; local_rank < has_reported_call_.size(); ++local_rank) {
    const Rank rank = membership_.own_ranks()[local_rank];
    if (has_reported_call_[local_rank] || member(local_rank) == nullptr ||
        rank == Rank{cause->culprit} || !session_->has_failed_a_call_of(local_rank)) {
      continue;
    }
    has_reported_call_[local_rank] = true;
    victims.push_back(roster_.global_rank(rank));
  }
  if (!victims.empty()) report_failure(*cause, victims);
}

void Group::report_failure(const StatusError& cause, const std::vector<std::int32_t>& victims) {
  StatusError error = roster_.explain(cause, "group " + quote(roster_.name));
  const Rank culprit{cause.culprit};
  error.culprit = index(culprit) < roster_.ranks.size() ? roster_.global_rank(culprit) : kNobody;
  job_->recorder.on_failure(error, victims, stats_->created());
}

void Group::end_in_failure(const StatusError& cause) {
  report_failure(cause, {});
  Ended ended{completed(), cause, has_started_, std::nullopt, shrink_.excluded_nodes()};
  if (failure_.collectives_error() != nullptr && session_ && session_->collectives_failed()) {
    ended.collectives_error = *failure_.collectives_error();
  }
  membership_.announce(ended);
  gossip_.add(ended);
  log::warn(roster_.explain(cause, "group " + quote(roster_.name)).message);
  services_.metrics.count_error(status_name(cause.status));
  const StatusError with_global_ranks = shm::with_global_ranks(cause, roster_.global_ranks);
  stats_->close(&with_global_ranks);

  if (stage_ == Stage::kRunning) {
    session_->fail(cause);
  } else {
    session_.reset();
    membership_.reply_to_members(cause);
  }
  end();
}

void Group::end() {
  stage_ = Stage::kEnded;
  if (session_ && session_->needs_polling()) owner_.wake(*this);
  join_.stop();
  failure_.stop();
  diagnosis_.stop();
  for (const Node node : membership_.contacts()) {
    if (membership_.is_active(node) && membership_.network().has_link(node)) {
      routes_.send_message(node, {.kind = FrameKind::kLast}, {});
    }
  }
  if (!has_started_) linger_.set_after(kLingerAfterFailedJoin);
  retire_if_unused();
}

void Group::retire_if_unused() {
  if (!has_ended() || linger_.when() != kNever || shrink_.has_candidates() ||
      std::ranges::any_of(membership_.members(), std::identity()) ||
      (gossip_.is_relaying() && shrink_.concerns_others())) {
    return;
  }
  gossip_.flush();
  owner_.retire(*this);
}

// Shrinking.

void Group::shrink(Member& member, const shm::Shrink& request, uid_t user) {
  const auto local_rank = membership_.local_rank_of(request.rank);
  if (user != account_.user() || !local_rank || membership_.members()[*local_rank] == nullptr ||
      shrink_.is_candidate(*local_rank) || !has_started_) {
    throw StatusError(HUDDLE_ERROR_ARGUMENT,
                      "the group has no such rank here, or it has asked already");
  }
  shrink_.accept_request(request.rank);
  member.belongs_to(this);
  shrink_.add_candidate(*local_rank, member, request.timeout_ms);
}

void Group::refuse_shrink(const Member& member, const StatusError& obstacle) {
  const auto local_rank = membership_.local_rank_of(member);
  if (local_rank && has_started_) shrink_.refuse(membership_.own_ranks()[*local_rank], obstacle);
}

ShrinkProtocol& Group::create_successor(shm::Roster roster) {
  const Token id = group_id(roster);
  Group& successor = owner_.create(std::move(roster), id, account_, shrink_.timeout_ms());
  successor.peer_timeout_ = peer_timeout_;
  return successor.shrink_;
}

ShrinkProtocol* Group::find_successor(const Token& id) {
  Group* const successor = owner_.find(id);
  return successor != nullptr ? &successor->shrink_ : nullptr;
}

void Group::adopt_ranks(const std::vector<Member*>& members) {
  join_.mark_as_successor();
  membership_.note_known_everywhere();
  for (std::size_t local_rank = 0; local_rank < members.size(); ++local_rank) {
    membership_.set_member(local_rank, members[local_rank]);
    if (members[local_rank] != nullptr) members[local_rank]->belongs_to(this);
  }
  open_session();
}

}  // namespace huddle::daemon
