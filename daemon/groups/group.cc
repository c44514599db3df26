// How a group joins and runs. group_ending.cc has how it ends, and group_shrinking.cc what follows.
#include "daemon/groups/group.h"

#include <algorithm>

#include <huddle/huddle.h>

#include "daemon/groups/roster_check.h"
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

/// What the daemon keeps for a group, apart from its board.
std::uint64_t footprint(const shm::Roster& roster) {
  std::uint64_t bytes =
      (64 << 10) + 192 * roster.ranks.size() + Logbook::kMostEntries * sizeof(shm::TraceEntry);
  for (const shm::NodeCard& node : roster.nodes) {
    bytes += 1024 + node.network.size() + 64 * (node.addresses.size() + node.rules.size());
  }
  return bytes;
}

}  // namespace

Group::Group(const Services& services, Owner& owner, shm::Roster roster, const shm::Token& id,
             Account& account, std::int64_t join_timeout_ms)
    : services_(services),
      owner_(owner),
      roster_(std::move(roster)),
      id_(id),
      self_(check_roster(roster_, services.node, account.user())),
      account_(account),
      as_group_(account.charge(Resource::kGroups, 1)),
      for_roster_(account.charge(Resource::kMemory, footprint(roster_))),
      join_timeout_ms_(std::clamp<std::int64_t>(join_timeout_ms, 0, kLongestJoinMs)),
      logbook_(std::make_shared<Logbook>(roster_, id_, self_, account.user())),
      ready_(roster_.nodes.size()),
      remaining_(roster_.nodes.size()),
      enrolment_(services.network.enrol(roster_, id_, account, *this)),
      join_overdue_(services.loop, [this] { on_join_overdue(); }),
      call_overdue_(services.loop, [this] { on_call_overdue(); }),
      inquiry_overdue_(services.loop, [this] { conclude_inquiry(); }),
      receipts_overdue_(services.loop, [this] { meet_fate(); }),
      struck_off_(roster_.nodes.size()),
      census_overdue_(services.loop, [this] { take_stock(); }) {
  for (const shm::RankCard& rank : roster_.ranks) ++remaining_[index(rank.node)];
  for (const Rank rank : roster_.ranks_on(self_)) occupants_.push_back({rank});

  std::vector<Routes::Route> routes(roster_.nodes.size());
  for (std::size_t i = 0; i < routes.size(); ++i) {
    const auto node = static_cast<Node>(i);
    if (node == self_) continue;
    routes[i] = {roster_.nodes[i].id, enrolment_->ticket_for(node), &enrolment_->clock_ahead(node)};
  }
  routes_.emplace(services.network.transport(), share(), std::move(routes),
                  [this] { owner_.wake(*this); });
  join_overdue_.set_after(std::chrono::milliseconds(join_timeout_ms_));
}

Group::~Group() = default;

Share Group::share() const {
  return {account_.user(), account_.weight(), id_.words[0], roster_.weight};
}

void Group::guarded(const auto& work) {
  const auto blame_this_node = [this](huddle_status status, const std::string& fate) {
    fail(roster_.blame(roster_.ranks_on(self_), status, fate));
  };
  try {
    work();
  } catch (const Error& error) {
    if (error.status == HUDDLE_ERROR_QUOTA && error.culprit == shm::kNobody) {
      return blame_this_node(error.status, "cannot go on: " + error.message);
    }
    fail(error);
  } catch (const std::bad_alloc&) {
    blame_this_node(HUDDLE_ERROR_QUOTA, "ran the daemon out of memory");
  } catch (const std::exception& error) {
    fail(Error(HUDDLE_ERROR_SYSTEM, concat("the daemon found a fault in itself: ", error.what())));
  }
}

// Joining.

void Group::attach(Member& member, Rank rank, uid_t user) {
  if (user != account_.user()) {
    throw Error(HUDDLE_ERROR_ARGUMENT, "the group belongs to another user");
  }
  if (failure_) throw Error(failure_->cause);
  const auto place = std::find_if(occupants_.begin(), occupants_.end(), [&](const Occupant& it) {
    return it.rank == rank && it.member == nullptr && !session_;
  });
  if (place == occupants_.end()) {
    throw Error(HUDDLE_ERROR_ARGUMENT, concat("rank ", rank, " has no free place on this node"));
  }
  place->member = &member;
  member.belongs_to(this);
  member.reply(shm::Attached{}, {});
  const auto is_absent = [](const Occupant& it) { return it.member == nullptr; };
  if (std::any_of(occupants_.begin(), occupants_.end(), is_absent) || !open_session()) return;
  if (self_ == kLead) {
    on(self_, Ready{});
  } else {
    enrolment_->tell(kLead, Ready{});
  }
}

bool Group::open_session() {
  guarded([this] {
    session_.emplace(services_, roster_, self_, occupants_, account_, share(), *routes_, *logbook_,
                     [this] { owner_.wake(*this); });
  });
  return session_.has_value();
}

void Group::on(Node from, const Ready& /*ready*/) {
  // The node attached too late to hear this when it was first said.
  if (stage_ == Stage::kEnded && failure_) {
    enrolment_->tell(from, Ended{0, failure_->cause, had_started_});
  }
  if (stage_ != Stage::kJoining || (self_ != kLead && !is_heir_)) return;
  ready_[index(from)] = true;
  if (std::find(ready_.begin(), ready_.end(), false) != ready_.end()) return;
  if (!is_heir_) tell_all(Start{});
  start();
}

void Group::on(Node /*from*/, const Start& /*start*/) { start(); }

void Group::start() {
  if (stage_ != Stage::kJoining || !session_) return;
  stage_ = Stage::kLinking;
  had_started_ = true;
  link_opened();
}

void Group::link_opened() {
  if (stage_ != Stage::kLinking) return;
  bool all_open = true;
  const bool is_eager = (roster_.flags & HUDDLE_JOIN_EAGER_LINKS) != 0 && !is_heir_;
  for (std::size_t i = 0; is_eager && i < ready_.size(); ++i) {
    if (static_cast<Node>(i) != self_) all_open &= enrolment_->open_link(static_cast<Node>(i));
  }
  if (!all_open) return;

  stage_ = Stage::kRunning;
  join_overdue_.set(shm::kNever);
  owner_.wake(*this);
  session_->open(id_, services_.patience);
  log::info("group ", shm::quote(roster_.name), " started: ", roster_.ranks.size(), " ranks on ",
            roster_.nodes.size(), " nodes, ", occupants_.size(), " here");
}

void Group::on_join_overdue() {
  if (stage_ == Stage::kEnded) return retire_if_unused();
  if (stage_ == Stage::kLinking) {
    return fail(shm::timeout_error(join_timeout_ms_, "the links to the other nodes have not opened",
                                   shm::kNobody));
  }

  // Or the next shrink would bring the same nodes together again.
  for (std::size_t node = 0; is_heir_ && node < ready_.size(); ++node) {
    if (!ready_[node]) strike_off(static_cast<Node>(node));
  }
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
  if (!session_ || stage_ < Stage::kRunning) return false;
  std::uint64_t limit = UINT64_MAX;
  for (const auto* fate : {&closure_, &failure_}) {
    if (*fate) limit = std::min(limit, (*fate)->completed);
  }
  bool worked = true;
  guarded([&] { worked = session_->advance(now, limit); });
  meet_fate();
  if (draining_since_ != shm::kNever && stage_ == Stage::kRunning &&
      !session_->has_calls_from(draining_since_)) {
    stop();
  }
  if (stage_ != Stage::kRunning) return worked;
  if (const Time deadline = session_->take_new_deadline(); deadline < call_overdue_.when()) {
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
  if (session_ && stage_ >= Stage::kRunning) session_->doorbell().disarm();
}

std::byte* Group::landing(Node from, const FrameHeader& header) {
  if (!session_ || routes_->is_severed(from)) return nullptr;
  std::byte* place = nullptr;
  guarded([&] { place = session_->landing(from, header); });
  return place;
}

void Group::landed(Node from, const FrameHeader& header) {
  if (!session_ || routes_->is_severed(from)) return;
  guarded([&] { session_->landed(from, header); });
  owner_.wake(*this);
  // Now, so that the receive for the link's next frame is there before that frame is read.
  poll(Clock::now());
}

void Group::hear(Node from, const GroupMessage& message) {
  guarded([&] { std::visit([&](const auto& content) { on(from, content); }, message); });
}

// Timeouts.

void Group::on_call_overdue() {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ != Stage::kRunning || inquiry_) return;
  if (auto overdue = session_->post_office().find_overdue(now)) return fail(std::move(*overdue));
  const Intake::Deadline deadline = session_->earliest_deadline();
  if (deadline.when > now) {
    return call_overdue_.set(std::min(deadline.when, session_->post_office().earliest_deadline()));
  }

  inquiry_.emplace(roster_, deadline);
  inquiry_overdue_.set(now + kInquiryLimit);
  tell_all(Query{deadline.call});
  for (std::size_t node = 0; node < remaining_.size(); ++node) {
    if (remaining_[node] == 0)
      inquiry_->add(static_cast<Node>(node), Report{.call = deadline.call});
  }
  on(self_, report_on(deadline.call, now));
}

Report Group::report_on(std::uint64_t call, Time now) {
  Report report = session_->report_on(call, now);
  for (Occupant& occupant : occupants_) {
    occupant.is_suspect =
        std::count(report.stalled.begin(), report.stalled.end(), occupant.rank) != 0 ||
        std::any_of(report.absent.begin(), report.absent.end(),
                    [&](const Report::Absentee& it) { return it.rank == occupant.rank; });
  }
  return report;
}

void Group::on(Node from, const Query& query) {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ == Stage::kRunning) enrolment_->tell(from, report_on(query.call, now));
}

void Group::on(Node from, const Report& report) {
  if (!inquiry_) return;
  inquiry_->add(from, report);
  if (inquiry_->is_complete()) conclude_inquiry();
}

void Group::conclude_inquiry() {
  const bool still_pending = inquiry_->call() >= completed() && !session_->is_closed();
  const Error verdict = inquiry_->conclude();
  inquiry_.reset();
  inquiry_overdue_.set(shm::kNever);
  if (still_pending) {
    fail(verdict);
  } else {
    call_overdue_.set(Clock::now());
  }
}

void Group::tell_all(const GroupMessage& message) {
  for (std::size_t node = 0; node < roster_.nodes.size(); ++node) {
    if (static_cast<Node>(node) != self_) enrolment_->tell(static_cast<Node>(node), message);
  }
}

}  // namespace huddle::daemon
