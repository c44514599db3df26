// How a group runs. group_joining.cc, group_ending.cc and group_shrinking.cc have the rest of its
// life.
#include "daemon/groups/group.h"

#include <algorithm>

#include "daemon/groups/roster_check.h"

namespace huddle::daemon {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kLongestJoinMs = 600'000;
/// Shorter than the grace that clients give the daemon.
constexpr auto kInquiryLimit = 1s;

/// What the daemon keeps for a group, apart from its board.
std::uint64_t footprint(const shm::Roster& roster) {
  std::uint64_t bytes =
      (64 << 10) + 192 * roster.ranks.size() + GroupStats::kMaxEntries * sizeof(shm::TraceEntry);
  for (const shm::NodeInfo& node : roster.nodes) {
    bytes += 1024 + node.network.size() + 64 * (node.addresses.size() + node.rules.size());
  }
  return bytes;
}

}  // namespace

Group::Group(const Services& services, Owner& owner, shm::Roster roster, const Token& id,
             Account& account, std::int64_t join_timeout_ms)
    : services_(services),
      owner_(owner),
      roster_(std::move(roster)),
      id_(id),
      self_(check_roster(roster_, services.identity.id(), account.user())),
      account_(account),
      as_group_(account.charge(Resource::kGroups, 1)),
      for_roster_(account.charge(Resource::kMemory, footprint(roster_))),
      join_timeout_ms_(std::clamp<std::int64_t>(join_timeout_ms, 0, kLongestJoinMs)),
      stats_(std::make_shared<GroupStats>(roster_, id_, self_, account.user())),
      ready_(roster_.nodes.size()),
      remaining_(roster_.nodes.size()),
      has_left_(roster_.ranks.size()),
      registration_(services.network.register_group(roster_, id_, account, *this)),
      join_overdue_(services.loop, [this] { on_join_overdue(); }),
      call_overdue_(services.loop, [this] { on_call_overdue(); }),
      inquiry_overdue_(services.loop, [this] { conclude_inquiry(); }),
      receipts_overdue_(services.loop, [this] { meet_fate(); }),
      census_(roster_, self_),
      census_overdue_(services.loop, [this] { advance_shrink(); }) {
  for (const shm::RankInfo& rank : roster_.ranks) ++remaining_[index(rank.node)];
  for (const Rank rank : roster_.ranks_on(self_)) occupants_.push_back({rank});

  std::vector<Routes::Route> routes(roster_.nodes.size());
  for (std::size_t i = 0; i < routes.size(); ++i) {
    const auto node = static_cast<Node>(i);
    if (node == self_) continue;
    routes[i] = {roster_.nodes[i].id, registration_->route_token_for(node),
                 &registration_->clock_ahead(node)};
  }
  routes_.emplace(services.network.transport(), share(), std::move(routes),
                  [this] { owner_.wake(*this); });
  join_overdue_.set_after(std::chrono::milliseconds(join_timeout_ms_));
}

Group::~Group() = default;

Share Group::share() const {
  return {account_.user(), account_.weight(), id_.words[0], roster_.weight};
}

StatusError Group::cause_of(const std::exception& error) const {
  const auto blame_this_node = [this](const std::string& fate) {
    return blame_node(self_, HUDDLE_ERROR_QUOTA, fate);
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

LocalRank* Group::find_occupant(const Member& member) {
  const auto place = std::ranges::find(occupants_, &member, &LocalRank::member);
  return place != occupants_.end() ? &*place : nullptr;
}

bool Group::poll(Time now) {
  if (!session_ || stage_ < Stage::kRunning) return false;
  std::uint64_t limit = UINT64_MAX;
  for (const auto* fate : {&closure_, &failure_}) {
    if (*fate) limit = std::min(limit, (*fate)->completed);
  }
  bool worked = true;
  guarded([&] { worked = session_->advance(now, limit); });
  meet_fate();
  if (draining_since_ != kNever && stage_ == Stage::kRunning &&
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

std::byte* Group::recv_buffer(Node from, const FrameHeader& header) {
  if (!session_ || routes_->is_severed(from)) return nullptr;
  std::byte* place = nullptr;
  guarded([&] { place = session_->recv_buffer(from, header); });
  return place;
}

void Group::on_recv(Node from, const FrameHeader& header) {
  if (!session_ || routes_->is_severed(from)) return;
  guarded([&] { session_->on_recv(from, header); });
  owner_.wake(*this);
  // Now, so that the receive for the link's next frame is there before that frame is read.
  poll(Clock::now());
}

void Group::on_message(Node from, const GroupMessage& message) {
  guarded([&] { std::visit([&](const auto& content) { on(from, content); }, message); });
}

// Timeouts.

void Group::on_call_overdue() {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ != Stage::kRunning || inquiry_) return;
  if (auto overdue = session_->p2p().find_overdue(now)) return fail(std::move(*overdue));
  const SubmissionReader::Deadline deadline = session_->earliest_deadline();
  if (deadline.when > now) {
    return call_overdue_.set(std::min(deadline.when, session_->p2p().earliest_deadline()));
  }

  inquiry_.emplace(roster_, deadline);
  inquiry_overdue_.set(now + kInquiryLimit);
  tell_all(TimeoutQuery{deadline.call});
  for (std::size_t node = 0; node < remaining_.size(); ++node) {
    if (remaining_[node] == 0)
      inquiry_->add(static_cast<Node>(node), TimeoutReport{.call = deadline.call});
  }
  on(self_, report_on(deadline.call, now));
}

TimeoutReport Group::report_on(std::uint64_t call, Time now) {
  TimeoutReport report = session_->report_on(call, now);
  for (LocalRank& occupant : occupants_) {
    occupant.is_suspect =
        std::count(report.stalled.begin(), report.stalled.end(), occupant.rank) != 0 ||
        std::any_of(report.absent.begin(), report.absent.end(),
                    [&](const TimeoutReport::AbsentRank& it) { return it.rank == occupant.rank; });
  }
  return report;
}

void Group::on(Node from, const TimeoutQuery& query) {
  const Time now = Clock::now();
  owner_.wake(*this);
  poll(now);
  if (stage_ == Stage::kRunning) registration_->send(from, report_on(query.call, now));
}

void Group::on(Node from, const TimeoutReport& report) {
  if (!inquiry_) return;
  inquiry_->add(from, report);
  if (inquiry_->is_complete()) conclude_inquiry();
}

void Group::conclude_inquiry() {
  const bool still_pending = inquiry_->call() >= completed() && !session_->collectives_failed();
  const StatusError completion = inquiry_->conclude();
  inquiry_.reset();
  inquiry_overdue_.set(kNever);
  if (still_pending) {
    fail(completion);
  } else {
    call_overdue_.set(Clock::now());
  }
}

void Group::tell_all(const GroupMessage& message) {
  for (std::size_t node = 0; node < roster_.nodes.size(); ++node) {
    if (static_cast<Node>(node) != self_) registration_->send(static_cast<Node>(node), message);
  }
}

}  // namespace huddle::daemon
