#include "daemon/groups/group.h"

#include <algorithm>
#include <set>

#include "daemon/log.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;
using shm::concat;
using shm::Error;

constexpr Node kLead{0};
constexpr std::int64_t kLongestJoinMs = 600'000;
/// Shorter than the grace that clients give the daemon.
constexpr auto kInquiryLimit = 1s;

/// Checks the roster, which a client wrote, and returns this node's place in it.
Node find_self(const shm::Roster& roster, const shm::Token& self) {
  std::set<shm::Token> ids;
  for (const shm::NodeCard& node : roster.nodes) ids.insert(node.id);
  std::set<Node> used;
  for (const shm::RankCard& rank : roster.ranks) used.insert(rank.node);
  if (roster.ranks.size() > shm::kMaxRanks || roster.name.size() > shm::kMaxNameBytes ||
      !ids.contains(self) || ids.size() != roster.nodes.size() || used.size() != ids.size() ||
      *used.begin() != kLead || index(*used.rbegin()) != used.size() - 1) {
    throw Error(HUDDLE_ERROR_ARGUMENT, "the roster is malformed, or does not list this daemon");
  }
  const auto own = std::find_if(roster.nodes.begin(), roster.nodes.end(),
                                [&](const shm::NodeCard& node) { return node.id == self; });
  return static_cast<Node>(own - roster.nodes.begin());
}

Error blame(const shm::Roster& roster, const std::vector<Rank>& ranks, huddle_status status,
            std::string_view fate) {
  return {status, concat(roster.describe(ranks), " ", fate), static_cast<std::int32_t>(ranks[0])};
}

}  // namespace

Group::Group(const Services& services, Owner& owner, const shm::Attach& first, uid_t user)
    : services_(services),
      owner_(owner),
      roster_(first.roster),
      self_(find_self(roster_, services.node)),
      user_(user),
      join_timeout_ms_(std::clamp<std::int64_t>(first.timeout_ms, 0, kLongestJoinMs)),
      ready_(roster_.nodes.size()),
      ended_(roster_.nodes.size()),
      enrolment_(services.network.enrol(roster_, *this)),
      join_overdue_(services.loop, [this] { on_join_overdue(); }),
      call_overdue_(services.loop, [this] { on_call_overdue(); }),
      inquiry_overdue_(services.loop, [this] { conclude_inquiry(); }) {
  for (const Rank rank : roster_.ranks_on(self_)) occupants_.push_back({rank});

  std::vector<Exchange::Route> routes(roster_.nodes.size());
  for (std::size_t i = 0; i < routes.size(); ++i) {
    const auto node = static_cast<Node>(i);
    if (node != self_) routes[i] = {roster_.nodes[i].id, enrolment_->ticket_for(node)};
  }
  exchange_.emplace(services.network.transport(), services.scratch, std::move(routes),
                    [this] { owner_.wake(*this); });
  join_overdue_.set_after(std::chrono::milliseconds(join_timeout_ms_));
}

Group::~Group() = default;

// Joining.

void Group::attach(Member& member, Rank rank, uid_t user) {
  if (user != user_) {
    throw Error(HUDDLE_ERROR_ARGUMENT,
                concat("rank ", rank, " runs as another user than the group's other ranks on ",
                       roster_.nodes[index(self_)].host),
                static_cast<std::int32_t>(rank));
  }
  if (fate_) throw Error(fate_->cause);
  const auto place = std::find_if(occupants_.begin(), occupants_.end(), [&](const Occupant& it) {
    return it.rank == rank && it.member == nullptr;
  });
  if (place == occupants_.end()) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("rank ", rank, " has no free place on this node"));
  }
  place->member = &member;
  member.attached();
  if (std::any_of(occupants_.begin(), occupants_.end(), [](auto& it) { return !it.member; }))
    return;

  try {
    session_.emplace(services_, roster_, self_, occupants_, *exchange_,
                     [this] { owner_.wake(*this); });
  } catch (const Error& error) {
    fail(blame(roster_, roster_.ranks_on(self_), error.status, "got no board: " + error.message));
    return;
  }
  if (self_ == kLead) {
    on(self_, Ready{});
  } else {
    enrolment_->tell(kLead, Ready{});
  }
}

void Group::on(Node from, const Ready& /*ready*/) {
  // The node attached too late to hear this when it was first said.
  if (stage_ == Stage::kEnded) enrolment_->tell(from, *fate_);
  if (stage_ != Stage::kJoining || self_ != kLead) return;
  ready_[index(from)] = true;
  if (std::find(ready_.begin(), ready_.end(), false) != ready_.end()) return;
  tell_all(Start{});
  start();
}

void Group::on(Node /*from*/, const Start& /*start*/) { start(); }

void Group::start() {
  if (stage_ != Stage::kJoining || !session_) return;
  stage_ = Stage::kRunning;
  join_overdue_.set(shm::kNever);
  session_->open();
  log::info("group ", shm::quote(roster_.name), " started: ", roster_.ranks.size(), " ranks on ",
            roster_.nodes.size(), " nodes, ", occupants_.size(), " here");
}

void Group::on_join_overdue() {
  if (stage_ != Stage::kJoining) return retire_if_unused();

  std::vector<Rank> absent;
  for (const Occupant& occupant : occupants_) {
    if (occupant.member == nullptr) absent.push_back(occupant.rank);
  }
  // A node that misses a rank of its own knows best, and node 0 next best, so they speak first.
  if (absent.empty() && !std::exchange(join_extended_, true)) {
    return join_overdue_.set_after(self_ == kLead ? 500ms : 1000ms);
  }
  if (absent.empty()) {
    absent = roster_.ranks_on(
        static_cast<Node>(std::find(ready_.begin(), ready_.end(), false) - ready_.begin()));
  }
  fail(shm::timeout_error(join_timeout_ms_, roster_.describe(absent) + " did not finish joining",
                          static_cast<std::int32_t>(absent.front())));
}

// Running.

bool Group::poll(Time now) {
  if (!session_ || stage_ == Stage::kJoining) return false;
  bool worked = true;
  try {
    worked = session_->advance(now, fate_ ? fate_->completed : UINT64_MAX);
  } catch (const Error& error) {
    fail(error);
  } catch (const std::bad_alloc&) {
    fail(blame(roster_, roster_.ranks_on(self_), HUDDLE_ERROR_QUOTA,
               "ran the daemon out of memory"));
  }
  if (stage_ != Stage::kRunning) return worked;

  if (fate_ && completed() == fate_->completed) {
    end();
  } else if (const Time deadline = session_->take_new_deadline(); deadline < call_overdue_.when()) {
    // The timer is not moved when a call completes. It finds the next deadline when it fires.
    call_overdue_.set(deadline);
  }
  return worked;
}

bool Group::try_to_sleep(Time now) {
  if (!session_) return true;
  if (session_->is_computing()) return false;
  session_->doorbell().arm();
  if (!poll(now)) return true;
  on_wake();
  return false;
}

void Group::on_wake() {
  if (session_ && stage_ != Stage::kJoining) session_->doorbell().disarm();
}

std::byte* Group::landing(Node from, const FrameHeader& header) {
  return exchange_ ? exchange_->landing(from, header) : nullptr;
}

void Group::landed(Node from, const FrameHeader& header) {
  if (!exchange_) return;
  exchange_->landed(from, header);
  owner_.wake(*this);
  // Now, so that the receive for the link's next frame is there before that frame is read.
  poll(Clock::now());
}

void Group::hear(Node from, const GroupMessage& message) {
  std::visit([&](const auto& content) { on(from, content); }, message);
}

// Timeouts.

void Group::on_call_overdue() {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ != Stage::kRunning || inquiry_) return;
  const Intake::Deadline deadline = session_->earliest_deadline();
  call_overdue_.set(deadline.when > now ? deadline.when : shm::kNever);
  if (deadline.when > now) return;

  inquiry_.emplace(roster_, deadline);
  inquiry_overdue_.set(now + kInquiryLimit);
  tell_all(Query{deadline.call});
  for (std::size_t node = 0; node < ended_.size(); ++node) {
    if (ended_[node]) inquiry_->add(static_cast<Node>(node), Report{.call = deadline.call});
  }
  on(self_, session_->report_on(deadline.call, now));
}

void Group::on(Node from, const Query& query) {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ == Stage::kRunning) enrolment_->tell(from, session_->report_on(query.call, now));
}

void Group::on(Node from, const Report& report) {
  if (!inquiry_) return;
  inquiry_->add(from, report);
  if (inquiry_->is_complete()) conclude_inquiry();
}

void Group::conclude_inquiry() {
  const bool still_pending = inquiry_->call() >= completed();
  const Error verdict = inquiry_->conclude();
  inquiry_.reset();
  inquiry_overdue_.set(shm::kNever);
  if (still_pending) {
    fail(verdict);
  } else {
    call_overdue_.set(Clock::now());
  }
}

// Ending.

void Group::depart(const Member& member, bool left) {
  // What the rank posted last may be a better cause, such as an abort.
  poll(Clock::now());
  const auto place = std::find_if(occupants_.begin(), occupants_.end(),
                                  [&](const Occupant& it) { return it.member == &member; });
  place->member = nullptr;
  fail(blame(roster_, {place->rank}, HUDDLE_ERROR_RANK_LOST, left ? "has left the group" : "died"),
       left);
  retire_if_unused();
}

void Group::stop() {
  fail(blame(roster_, roster_.ranks_on(self_), HUDDLE_ERROR_DAEMON_LOST,
             "cannot go on: the daemon was stopped"));
}

bool Group::depends_on(Node node) const {
  return stage_ == Stage::kRunning && !ended_[index(node)];
}

void Group::node_lost(Node node, const std::string& reason, bool frames_lost) {
  if (ended_[index(node)] && !frames_lost) return;
  fail(blame(roster_, roster_.ranks_on(node), HUDDLE_ERROR_DAEMON_LOST,
             "cannot be reached: " + reason));
}

void Group::on(Node from, const Ended& ended) {
  ended_[index(from)] = true;
  if (ended.started) start();
  doom(ended);
}

void Group::fail(Error cause, bool by_leaving) {
  doom({.completed = completed(), .cause = std::move(cause), .by_leaving = by_leaving});
}

void Group::doom(const Ended& fate) {
  // Of two causes for the same call, the first is the root: ranks leave because of it.
  if (stage_ == Stage::kEnded || (fate_ && fate_->completed <= fate.completed)) return;
  fate_ = fate;
  if (fate_->cause.status == HUDDLE_OK) fate_->cause.status = HUDDLE_ERROR_SYSTEM;
  if (completed() >= fate.completed || stage_ == Stage::kJoining) end();
}

void Group::end() {
  fate_->completed = completed();
  fate_->started = std::exchange(stage_, Stage::kEnded) == Stage::kRunning;
  inquiry_.reset();
  inquiry_overdue_.set(shm::kNever);
  call_overdue_.set(shm::kNever);
  tell_all(*fate_);

  const std::string group = "group " + shm::quote(roster_.name);
  if (fate_->by_leaving) {
    log::info(group, " ended after ", completed(), " calls");
  } else {
    log::warn(fate_->cause.about(group).message);
    services_.metrics.count_error(shm::status_name(fate_->cause.status));
  }

  if (fate_->started) {
    session_->fail(fate_->cause);
    enrolment_.reset();
  } else {
    // The group stays until the join's time is up, to give the cause to those still arriving.
    session_.reset();
    for (const Occupant& occupant : occupants_) {
      if (occupant.member != nullptr) occupant.member->refused(fate_->cause);
    }
  }
  exchange_.reset();
  retire_if_unused();
}

void Group::tell_all(const GroupMessage& message) {
  for (std::size_t node = 0; node < roster_.nodes.size(); ++node) {
    if (static_cast<Node>(node) != self_) enrolment_->tell(static_cast<Node>(node), message);
  }
}

void Group::retire_if_unused() {
  const auto is_gone = [](const Occupant& occupant) { return occupant.member == nullptr; };
  if (stage_ == Stage::kEnded && join_overdue_.when() == shm::kNever &&
      std::all_of(occupants_.begin(), occupants_.end(), is_gone)) {
    owner_.retire(*this);
  }
}

}  // namespace huddle::daemon
