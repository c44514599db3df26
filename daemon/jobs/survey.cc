#include "daemon/jobs/survey.h"

#include <algorithm>

#include "base/codec.h"

namespace huddle::daemon {
namespace {

using Presence = shm::JobNode::Presence;

/// A control message holds 1 MiB.
constexpr std::size_t kMaxAnswerBytes = 400 << 10;
/// Answers beyond this are dropped. The largest job needs a fraction of it.
constexpr std::size_t kMaxSurveyBytes = 256 << 20;
/// Only users' commands ask for traces and the like, and each of their daemons spaces them out.
constexpr std::size_t kMaxRecentLargeAnswers = 64;

/// Drops what matters least, until the group fits in an answer.
std::size_t trim_to_fit(shm::GroupPart& part) {
  std::size_t bytes = encode(part).size();
  for (; bytes > 2 * kMaxAnswerBytes && part.view.ranks.size() > 1; bytes = encode(part).size()) {
    if (part.trace.empty()) part.view.ranks.resize(part.view.ranks.size() / 2);
    part.trace.clear();
    part.arrivals.clear();
  }
  return bytes;
}

}  // namespace

void Surveys::ask_others(const shm::JobStatus& status, SurveyRequest request,
                         const Token& except) const {
  request.asked = job_.hash_of_nodes();
  for (const shm::JobNode& node : std::span(status.nodes).subspan(1)) {
    if (node.id != except && node.id != request.origin) job_.send(node.id, request);
  }
}

void Surveys::on(const Token& from, const SurveyRequest& request) {
  const Time now = Clock::now();
  std::erase_if(answered_, [&](const auto& it) { return it.second.when < now - 2 * kTimeout; });
  const bool is_large = request.purpose >= SurveyRequest::Purpose::kStatus;
  const auto large = std::ranges::count_if(answered_, [](auto& it) { return it.second.is_large; });
  if (request.origin == job_.services().self ||
      (is_large && std::cmp_greater(large, kMaxRecentLargeAnswers)) ||
      !answered_.emplace(request.id, Answered{from, now, is_large}).second) {
    return;
  }
  SurveyAnswer answer{request.id};
  answer.objects =
      request.purpose == SurveyRequest::Purpose::kWarning && objects_to_(request.origin);
  job_.catch_up();
  shm::JobStatus status = job_.status(request.purpose);
  if (request.asked != job_.hash_of_nodes()) {
    ask_others(status, request, from);
    job_.mark_awaited(status, request.purpose);
    answer.asked.assign(status.nodes.begin() + 1, status.nodes.end());
  }
  answer.node = std::move(status.nodes.front());
  send_answer(from, std::move(answer));
}

void Surveys::send_answer(const Token& to, SurveyAnswer answer) const {
  SurveyAnswer some{answer.id, {answer.node.id, answer.node.host}, /*is_last=*/false};
  std::size_t bytes = 0;
  for (shm::GroupPart& part : std::exchange(answer.node.groups, {})) {
    const std::size_t more = trim_to_fit(part);
    if (bytes != 0 && bytes + more > kMaxAnswerBytes) {
      job_.send(to, some);
      some.node.groups.clear();
      bytes = 0;
    }
    some.node.groups.push_back(std::move(part));
    bytes += more;
  }
  job_.send(to, std::move(some));
  job_.send(to, std::move(answer));
}

void Surveys::on(const Token& from, SurveyAnswer answer) {
  const Duration ahead = job_.services().network.peer_state(from).value_or(PeerState()).clock_ahead;
  for (shm::GroupPart& part : answer.node.groups) {
    for (shm::TraceEntry& entry : part.trace) {
      if (__builtin_sub_overflow(entry.start, ahead.count(), &entry.start)) entry.start = 0;
    }
  }
  if (const auto own = started_.find(answer.id); own != started_.end()) {
    own->second->add(std::move(answer));
  } else if (const auto other = answered_.find(answer.id); other != answered_.end()) {
    if (other->second.asker != from) job_.send(other->second.asker, std::move(answer));
  }
}

Survey::Survey(Surveys& surveys, SurveyRequest::Purpose purpose, OnDone on_done)
    : surveys_(surveys),
      purpose_(purpose),
      on_done_(std::move(on_done)),
      begin_(surveys.job_.services().loop, [this] { begin(); }),
      finish_(surveys.job_.services().loop, [this] { finish(); }) {
  surveys.started_[id_] = this;
  begin_.set(Time());
}

void Survey::begin() {
  // A group that fails as it catches up may cancel this survey.
  Surveys& surveys = surveys_;
  const Token id = id_;
  surveys.job_.catch_up();
  if (!surveys.started_.contains(id)) return;

  const LocalJob& job = surveys.job_;
  status_ = job.status(purpose_);
  job.mark_awaited(status_, purpose_);
  for (const shm::JobNode& node : status_.nodes) {
    places_.emplace(node.id, places_.size());
    awaited_ += node.presence == Presence::kSilent ? 1 : 0;
  }
  surveys.ask_others(status_, {id_, purpose_, job.services().self}, /*except=*/{});
  if (awaited_ == 0) return finish_.set(Time());
  limit_.emplace(job.services().loop, Surveys::kTimeout, [this] { finish_.set(Time()); });
}

shm::JobNode& Survey::node_for(const shm::JobNode& listed) {
  const auto [place, is_new] = places_.emplace(listed.id, places_.size());
  if (is_new) status_.nodes.push_back({listed.id, listed.host, Presence::kAbsent, listed.ranks});
  return status_.nodes[place->second];
}

void Survey::add(SurveyAnswer answer) {
  bytes_ += encode(answer).size();
  if (places_.empty() || bytes_ > kMaxSurveyBytes) return;
  shm::JobNode& node = node_for(answer.node);
  if (node.presence == Presence::kAnswered) return;
  std::ranges::move(answer.node.groups, std::back_inserter(node.groups));
  if (!answer.is_last) return;

  has_objection_ |= answer.objects;
  awaited_ -= std::exchange(node.presence, Presence::kAnswered) == Presence::kSilent ? 1 : 0;
  node.failures = std::move(answer.node.failures);
  node.silent_links = std::move(answer.node.silent_links);
  // A node that no longer has the job lists no ranks.
  for (shm::JobRank& rank : node.ranks) rank.is_gone = true;
  if (!answer.node.ranks.empty()) node.ranks = std::move(answer.node.ranks);
  for (const shm::JobNode& further : answer.asked) {
    shm::JobNode& known = node_for(further);
    if (known.presence != Presence::kAbsent || further.presence != Presence::kSilent) continue;
    known.presence = Presence::kSilent;
    ++awaited_;
  }
  finish_.set(awaited_ == 0 ? Time() : finish_.when());
}

void Survey::finish() {
  surveys_.started_.erase(id_);
  limit_.reset();
  std::exchange(on_done_, nullptr)(std::move(status_), has_objection_);
}

}  // namespace huddle::daemon
