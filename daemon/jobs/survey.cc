#include "daemon/jobs/survey.h"

#include <algorithm>
#include <bit>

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
void trim_to_fit(shm::GroupPart& part) {
  while (encode(part).size() > 2 * kMaxAnswerBytes && part.view.ranks.size() > 1) {
    if (part.trace.empty()) part.view.ranks.resize(part.view.ranks.size() / 2);
    part.trace.clear();
    part.arrivals.clear();
  }
}

}  // namespace

Surveys::Surveys(LocalJob& job, std::function<bool(const Token& origin)> objects_to)
    : job_(job), objects_to_(std::move(objects_to)), send_batches_(job.services().loop, [this] {
        for (auto& [id, survey] : answered_) send_batch(survey);
      }) {}

// Half of the nodes have the longest delay, a quarter the next, and so on down to about four nodes.
Duration Surveys::delay() const {
  const int steps = static_cast<int>(std::bit_width(job_.nodes() / 8)) -
                    std::countr_zero(job_.services().self.words[0]);
  return takes_turns() ? std::max(steps, 0) * std::chrono::milliseconds(50) : Duration();
}

Time Surveys::turn(Time since) const {
  // The other node's survey ends in an error for all, unless its call has completed meanwhile.
  return takes_turns() ? std::max(since, last_timeout_ + 2 * kTimeout) + delay() : since;
}

bool Surveys::ask_neighbours(SurveyRequest request, const Token& except) const {
  const std::set<Token> neighbours = job_.neighbours();
  std::uint64_t asked = job_.services().self.words[0];
  for (const Token& node : neighbours) asked ^= node.words[0];
  if (std::exchange(request.asked, asked) == asked) return false;
  for (const Token& node : neighbours) {
    if (node != except && node != request.origin) job_.send(node, request);
  }
  return true;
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
  if (request.purpose == SurveyRequest::Purpose::kRootCause) last_timeout_ = now;
  const bool has_asked = ask_neighbours(request, from);
  SurveyAnswer own{request.id};
  own.objects = request.purpose == SurveyRequest::Purpose::kWarning && objects_to_(request.origin);
  job_.catch_up();
  if (request.known == job_.hash_of_nodes()) {
    own.node = job_.own_status(request.purpose);
  } else {
    shm::JobStatus status = job_.status(request.purpose);
    job_.mark_awaited(status, request.purpose);
    own.asked.assign(status.nodes.begin() + 1, status.nodes.end());
    own.node = std::move(status.nodes.front());
  }
  Answered& survey = answered_.at(request.id);
  answer(survey, std::move(own));
  if (!has_asked) send_batch(survey);
}

void Surveys::answer(Answered& survey, SurveyAnswer answer) {
  for (shm::GroupPart& part : std::exchange(answer.node.groups, {})) {
    trim_to_fit(part);
    SurveyAnswer some{answer.id, {answer.node.id, answer.node.host}, /*is_last=*/false};
    some.node.groups.push_back(std::move(part));
    add_to_batch(survey, std::move(some));
  }
  add_to_batch(survey, std::move(answer));
}

void Surveys::add_to_batch(Answered& survey, SurveyAnswer answer) {
  const std::size_t bytes = encode(answer).size();
  if (survey.bytes + bytes > kMaxAnswerBytes) send_batch(survey);
  survey.batch.push_back(std::move(answer));
  survey.bytes += bytes;
  if (send_batches_.when() == kNever) send_batches_.set_after(kBatchTime);
}

void Surveys::send_batch(Answered& survey) {
  survey.bytes = 0;
  if (!survey.batch.empty()) job_.send(survey.asker, std::exchange(survey.batch, {}));
}

void Surveys::on(const Token& from, std::vector<SurveyAnswer> answers) {
  const Duration ahead = job_.services().network.peer_state(from).value_or(PeerState()).clock_ahead;
  for (SurveyAnswer& answer : answers) {
    for (shm::GroupPart& part : answer.node.groups) {
      for (shm::TraceEntry& entry : part.trace) {
        if (__builtin_sub_overflow(entry.start, ahead.count(), &entry.start)) entry.start = 0;
      }
    }
    if (const auto own = started_.find(answer.id); own != started_.end()) {
      own->second->add(std::move(answer));
    } else if (const auto other = answered_.find(answer.id); other != answered_.end()) {
      if (other->second.asker != from) add_to_batch(other->second, std::move(answer));
    }
  }
}

Survey::Survey(Surveys& surveys, SurveyRequest::Purpose purpose, OnDone on_done)
    : surveys_(surveys),
      purpose_(purpose),
      on_done_(std::move(on_done)),
      begin_(surveys.job_.services().loop, [this] { begin(); }),
      detour_(surveys.job_.services().loop, [this] { ask_directly(); }),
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
  surveys.ask_neighbours({id_, purpose_, job.services().self, 0, job.hash_of_nodes()},
                         /*except=*/{});
  if (awaited_ == 0) return finish_.set(Time());
  wait_for(Surveys::kTimeout);
  detour_.set_after(Surveys::kTimeout * 2 / 3);
}

// Frozen nodes may have cut some healthy ones off from the flood. This reaches those that are this
// node's peers, which by now include the ones that a timeout's query has asked.
void Survey::ask_directly() const {
  const LocalJob& job = surveys_.job_;
  const std::set<Token> neighbours = job.neighbours();
  for (const shm::JobNode& node : status_.nodes) {
    if (node.presence != Presence::kSilent || neighbours.contains(node.id)) continue;
    job.send(node.id, SurveyRequest{id_, purpose_, job.services().self, 0, job.hash_of_nodes()});
  }
}

// The answers of a large job take longer, so the survey goes on for as long as they keep coming.
void Survey::wait_for(Duration length) {
  limit_.emplace(surveys_.job_.services().loop, length, [this] {
    constexpr Duration kLull = 10 * Surveys::kBatchTime;
    Clock::now() < last_answer_ + kLull ? wait_for(kLull) : finish_.set(Time());
  });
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
  last_answer_ = Clock::now();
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
  detour_.set(kNever);
  std::exchange(on_done_, nullptr)(std::move(status_), has_objection_);
}

}  // namespace huddle::daemon
