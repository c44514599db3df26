#include "daemon/groups/group.h"

#include <algorithm>

#include "base/codec.h"
#include "daemon/groups/roster_check.h"
#include "daemon/keys/route_token.h"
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
