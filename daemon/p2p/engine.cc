#include "daemon/p2p/engine.h"

#include <algorithm>
#include <cstring>

#include "base/codec.h"
#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using EventKind = shm::P2pEvent::Kind;
using Route = shm::P2pSubmit::Route;

static_assert(shm::kFragmentBytes <= kMaxFrameBytes);

/// Limits the eager data that one node's unreceived sends can make the other nodes hold, for one
/// group.
constexpr std::size_t kMaxEagerBytesInFlight = 2 << 20;
/// A long or wide path gets more, as far as the second limit.
constexpr std::uint32_t kFragmentsInFlight = 16;
constexpr std::size_t kMaxBytesInFlight = 128 << 20;

}  // namespace

P2pEngine::P2pEngine(const GroupLayout& layout, LocalRanks& ranks, Routes& routes)
    : layout_(layout), ranks_(ranks), routes_(routes), matchers_(ranks.size()) {
  for (std::size_t local_rank = 0; local_rank < ranks.size(); ++local_rank)
    requests_.emplace_back(ranks, local_rank);
}

bool P2pEngine::advance(Time now, Time& deadline) {
  bool worked = !inbox_.empty();
  for (; !inbox_.empty(); inbox_.pop_front()) {
    Arrival& arrival = inbox_.front();
    auto message = decode<P2pMessage>(arrival.message.text());
    if (auto* rts = std::get_if<Rts>(&message)) rts->charge = std::move(arrival.charge);
    std::visit([&](auto& content) { this->on(arrival.from, content); }, message);
  }

  for (RankRequests& requests : requests_) worked |= read_submissions(requests, now, deadline);

  for (auto it = matched_.begin(); it != matched_.end();) {
    worked |= move_oldest(requests_of(it->first.second), it->second);
    it = it->second.empty() ? matched_.erase(it) : std::next(it);
  }
  for (const SendId& send : sending_) worked |= send_fragments(send);
  return worked;
}

// What only tells of the lane does not count as work, unless it has filled the ring. Otherwise the
// daemon would stay awake and take a CPU from the ranks.
bool P2pEngine::read_submissions(RankRequests& requests, Time now, Time& deadline) {
  bool worked = false;
  for (std::uint64_t left = shm::Queue<shm::P2pSubmit>::kCapacity; left != 0; --left) {
    const std::optional<shm::P2pSubmit> submission = requests.read();
    if (!submission) break;
    const bool is_withdrawal = submission->kind == shm::P2pSubmit::Kind::kWithdraw;
    worked |= left == 1 || !(is_withdrawal || submission->route == Route::kLane);
    const bool may_replace = submission->kind != shm::P2pSubmit::Kind::kAwait &&
                             submission->kind != shm::P2pSubmit::Kind::kReady;
    if (const P2pRequest* old = may_replace ? requests.find(submission->id) : nullptr;
        old != nullptr && old->route() == Route::kContested) {
      matchers_of(requests.rank()).by_tag.remove(submission->id);
    }
    P2pRequest* added = requests.apply(*submission, now, deadline);
    if (added != nullptr && added->route() != Route::kLane) start(requests, *added);
  }
  if (worked) ranks_.note_news(requests.local_rank());
  return worked;
}

void P2pEngine::publish(bool to_ranks) {
  for (auto& [node, message] : outbox_) {
    messaged_nodes_.insert(node);
    routes_.send_message(node, {.kind = FrameKind::kP2pMessage}, message);
  }
  outbox_.clear();
  if (!to_ranks) return;
  for (RankRequests& requests : requests_) {
    requests.publish_remote_sends(matchers_of(requests.rank()).by_tag.has_unexpected());
    if (requests.flush()) ranks_.note_news(requests.local_rank());
  }
}

void P2pEngine::abandon(huddle_status status) {
  for (RankRequests& requests : requests_) requests.abandon(status);
}

bool P2pEngine::is_on(Rank rank, Node node) const {
  return index(rank) < ranks_.roster().ranks.size() && layout_.placement.node_of(rank) == node;
}

bool P2pEngine::can_never_match(std::int32_t peer) const {
  if (peer != shm::kAnySource) return departed_.contains(Rank{peer});
  return !departed_.empty() && departed_.size() + 1 == ranks_.roster().ranks.size();
}

P2pRequest* P2pEngine::find_send(const SendId& send) {
  if (!is_on(send.sender, layout_.node)) return nullptr;
  P2pRequest* request = requests_of(send.sender).find(send.number);
  return request != nullptr && request->is_send() && request->route() != Route::kLane ? request
                                                                                      : nullptr;
}

// Matching.

void P2pEngine::start(RankRequests& requests, P2pRequest& request) {
  const shm::P2pSubmit& submission = request.submission;
  const bool is_handed_over = request.route() == Route::kHandedOver;
  if (!request.is_send()) {
    if (submission.wants_answer != 0) requests.answer(request);
    // Try to match first. Even if all other ranks have left, this rank may have sent to itself.
    Matchers& matchers = matchers_of(requests.rank());
    Matcher& matcher = is_handed_over ? matchers.by_slot : matchers.by_tag;
    if (auto rts = matcher.add(is_handed_over ? submission.send : submission.tag,
                               {submission.id, submission.peer},
                               [&] { return requests.claim(request); })) {
      return on_match(submission.id, std::move(*rts));
    }
    if (!can_never_match(submission.peer)) {
      if (submission.peer != shm::kAnySource && !is_on(Rank{submission.peer}, layout_.node)) {
        routes_.watch(layout_.placement.node_of(Rank{submission.peer}));
      }
      return;
    }
    matcher.forget(submission.peer);
    if (!requests.claim(request)) return;
  }
  if (can_never_match(submission.peer)) return requests.finish(request, EventKind::kPeerLeft);

  const Rank receiver{submission.peer};
  Rts rts{{requests.rank(), submission.id},
          receiver,
          submission.tag,
          submission.dtype,
          submission.count};
  if (is_handed_over) return match(matchers_of(receiver).by_slot, submission.send, rts);
  if (!is_on(receiver, layout_.node) && !request.has_window() && request.fragments == 1 &&
      request.bytes <= shm::kEagerBytes && eager_bytes_ + request.bytes <= kMaxEagerBytesInFlight) {
    rts.payload.emplace(reinterpret_cast<const char*>(request.memory.bytes.data()), request.bytes);
    eager_bytes_ += request.eager_bytes = request.bytes;
  }
  send_message(receiver, std::move(rts));
}

void P2pEngine::send_message(Rank to, P2pMessage message) {
  const Node node = layout_.placement.node_of(to);
  if (node == layout_.node) {
    std::visit([&](auto& content) { this->on(node, content); }, message);
    return;
  }
  outbox_.emplace_back(node, encode(message));
}

void P2pEngine::on(Node from, Rts& rts) {
  if (!is_on(rts.send.sender, from) || !is_on(rts.receiver, layout_.node) ||
      departed_.contains(rts.send.sender) || departed_.contains(rts.receiver)) {
    return;
  }
  match(matchers_of(rts.receiver).by_tag, rts.tag, rts);
}

void P2pEngine::match(Matcher& matcher, std::int64_t key, Rts& rts) {
  RankRequests& requests = requests_of(rts.receiver);
  while (const auto receive = matcher.add(key, rts)) {
    if (requests.claim(*requests.find(receive->id))) return on_match(receive->id, std::move(rts));
  }
}

void P2pEngine::on_match(std::uint64_t receive, Rts rts) {
  P2pRequest& request = *requests_of(rts.receiver).find(receive);
  const shm::P2pSubmit& wanted = request.submission;
  request.peer = static_cast<std::int32_t>(rts.send.sender);
  if (rts.count != wanted.count || rts.dtype != wanted.dtype ||
      (rts.payload && (rts.payload->size() != request.bytes || request.fragments != 1))) {
    throw StatusError(
        HUDDLE_ERROR_MISMATCH,
        concat("rank ", request.peer, " sent ", rts.count, " x ", kernels::name(rts.dtype),
               " with tag ", rts.tag, ", but rank ", rts.receiver, " expected ", wanted.count,
               " x ", kernels::name(wanted.dtype)),
        request.peer);
  }
  const Pair pair{rts.send.sender, rts.receiver};
  matched_[pair].push_back({receive, std::move(rts)});
}

// Moving the data, at the receiver.

bool P2pEngine::move_oldest(RankRequests& requests, std::deque<Match>& matches) {
  bool worked = false;
  // Several small transfers can finish in one turn, but a turn copies little more than one
  // fragment.
  for (std::uint64_t bytes = 0; !matches.empty() && bytes < shm::kFragmentBytes;
       matches.pop_front()) {
    const SendId send = matches.front().rts.send;
    P2pRequest& receive = *requests.find(matches.front().receive);
    worked |= move_fragments(requests, receive, matches.front().rts);
    if (receive.moved < receive.fragments) break;
    if (receive.stager && !receive.stager->is_copied_out(receive)) break;
    bytes += receive.bytes;
    receiving_.erase(send);
    requests.finish(receive, EventKind::kDone);
    send_message(send.sender, Ack{send});
    worked = true;
  }
  return worked;
}

bool P2pEngine::move_fragments(RankRequests& requests, P2pRequest& receive, const Rts& rts) {
  P2pRequest* local = find_send(rts.send);
  const bool begins = !receive.begun;
  if (begins) requests.report(receive);
  if (begins && local != nullptr) requests_of(rts.send.sender).report(*local);
  if (local != nullptr && receive.stager && local->stager &&
      receive.stager->reaches(*local->stager)) {
    return receive.stager->copy_directly(receive, *local) || begins;
  }
  bool worked = begins;
  for (P2pRequest* request : {&receive, local}) {
    if (request != nullptr && request->stager) worked |= request->stager->advance(*request);
  }
  if (local == nullptr && !rts.payload) return receive_fragments(requests, receive, rts) || worked;
  if (receive.moved >= receive.ready) return worked;

  if (rts.payload) {
    std::memcpy(receive.fragment(receive.moved++).data(), rts.payload->data(), receive.bytes);
  } else {
    if (local->moved >= local->ready) return worked;
    const std::span<std::byte> to = receive.fragment(receive.moved++);
    std::memmove(to.data(), local->fragment(local->moved++).data(), to.size());
    requests.report(receive);
    requests_of(rts.send.sender).report(*local);
  }
  return true;
}

// In a fragment's header, `call` is the send's number, `slice` the fragment's, and `tag` the
// sending rank.
FrameId P2pEngine::fragment_id(const SendId& send, std::uint32_t fragment) {
  return {send.number, FrameKind::kFragment, fragment, static_cast<std::uint32_t>(send.sender)};
}

bool P2pEngine::receive_fragments(RankRequests& requests, P2pRequest& receive, const Rts& rts) {
  const Node from = layout_.placement.node_of(rts.send.sender);
  if (receive.fragments == 0 || from == layout_.node) return false;
  bool worked = !receive.frames;
  if (!receive.frames) {
    receive.frames.emplace(routes_);
    receiving_[rts.send] = rts.receiver;
  }
  const auto post_receives = [&] {
    for (; receive.posted < std::min(receive.ready, receive.granted); worked = true) {
      const std::uint32_t number = receive.posted++;
      if (const auto early = receive.early.extract(number)) {
        receive.frames->receive_early(early.mapped().bytes(), receive.payload(number));
      } else {
        receive.frames->receive(from, fragment_id(rts.send, number), receive.payload(number));
      }
    }
  };
  post_receives();
  const auto arrived = static_cast<std::uint32_t>(receive.frames->finished());
  if (std::exchange(receive.moved, arrived) != arrived) {
    requests.report(receive);
    worked = true;
  }
  // More room comes only with progress, or with room in the window that has not been granted.
  if (receive.granted == receive.fragments || (!worked && receive.ready <= receive.granted)) {
    return worked;
  }
  const std::uint32_t room = room_for(receive, from);
  if (room <= receive.granted) return worked;
  send_message(rts.send.sender, Cts{rts.send, receive.granted = room});
  post_receives();
  return true;
}

std::uint32_t P2pEngine::room_for(P2pRequest& receive, Node from) {
  const auto on_the_way = static_cast<std::uint32_t>(
      std::min(routes_.capacity(from), kMaxBytesInFlight) / shm::kFragmentBytes);
  // A staging window is too small for a long path, and takes a moment to be provided at all. So the
  // daemon itself holds what comes too early for it, if the user has memory to spare.
  const std::uint64_t wanted =
      std::min(std::max(on_the_way, 1U), receive.fragments) * shm::kFragmentBytes;
  if (receive.has_window() && wanted > receive.room_for_early.amount() &&
      wanted <= ranks_.account().spare_memory()) {
    receive.room_for_early = ranks_.account().charge_spare(wanted);
  }
  const auto early =
      static_cast<std::uint32_t>(receive.room_for_early.amount() / shm::kFragmentBytes);
  const std::uint32_t held = early > 1 ? receive.ready + early : std::max(receive.ready, early);
  return std::min(
      {receive.fragments, held, receive.moved + std::max(kFragmentsInFlight, on_the_way)});
}

void P2pEngine::on_frame(Node from, const FrameHeader& header, ScratchPool::Lease payload) {
  if (header.kind == FrameKind::kP2pMessage) {
    Charge charge = ranks_.account().charge(Resource::kMemory, header.bytes + 2 * sizeof(Rts));
    inbox_.push_back({from, std::move(payload), std::move(charge)});
    return;
  }
  const SendId send{static_cast<Rank>(header.tag), header.call};
  const auto receiver = receiving_.find(send);
  if (receiver == receiving_.end() || !is_on(send.sender, from)) return;
  P2pRequest& receive = *requests_of(receiver->second)
                             .find(matched_.at({send.sender, receiver->second}).front().receive);
  if (header.slice >= receive.posted && header.slice < receive.granted) {
    receive.early[header.slice] = std::move(payload);
  }
}

// Moving the data, at the sender.

void P2pEngine::on(Node from, const Cts& cts) {
  P2pRequest* send = find_send(cts.send);
  if (send == nullptr || from == layout_.node || !is_on(Rank{send->peer}, from)) return;
  send->granted = cts.fragments;
  if (!sending_.insert(cts.send).second) return;
  send->frames.emplace(routes_);
  requests_of(cts.send.sender).report(*send);
}

bool P2pEngine::send_fragments(const SendId& send) {
  P2pRequest& request = *find_send(send);
  const bool stager_worked = request.stager && request.stager->advance(request);
  const std::uint32_t before = request.posted;
  for (; request.posted < std::min(request.granted, request.ready); ++request.posted) {
    request.frames->send(layout_.placement.node_of(Rank{request.peer}),
                         fragment_id(send, request.posted),
                         {.payload = request.payload(request.posted),
                          .is_bulk = request.fragments > 1,
                          .is_volatile = true});
  }
  const auto released = static_cast<std::uint32_t>(request.frames->finished());
  if (std::exchange(request.moved, released) == released)
    return request.posted != before || stager_worked;
  requests_of(send.sender).report(request);
  return true;
}

void P2pEngine::on(Node from, const Ack& ack) {
  P2pRequest* send = find_send(ack.send);
  if (send == nullptr || !is_on(Rank{send->peer}, from)) return;
  eager_bytes_ -= send->eager_bytes;
  sending_.erase(ack.send);
  requests_of(ack.send.sender).finish(*send, EventKind::kDone);
}

// Leaving and timing out.

void P2pEngine::on(Node from, const RankLeft& left) {
  if (is_on(left.rank, from)) forget(left.rank);
}

bool P2pEngine::send_rank_left(Node to, Rank rank) {
  if (!messaged_nodes_.contains(to)) return false;
  routes_.send_message(to, {.kind = FrameKind::kP2pMessage}, encode(P2pMessage(RankLeft{rank})));
  return true;
}

void P2pEngine::forget(Rank rank) {
  if (!departed_.insert(rank).second) return;
  std::erase_if(matched_,
                [&](const auto& it) { return it.first.first == rank || it.first.second == rank; });
  std::erase_if(receiving_,
                [&](const auto& it) { return it.first.sender == rank || it.second == rank; });

  for (std::size_t local_rank = 0; local_rank < requests_.size(); ++local_rank) {
    RankRequests& requests = requests_[local_rank];
    const auto forget_source = [&](std::int32_t source, bool concerns_lane) {
      matchers_[local_rank].by_tag.forget(source);
      matchers_[local_rank].by_slot.forget(source);
      if (concerns_lane && requests_.size() > 1) requests.announce_departure(source);
    };
    forget_source(static_cast<std::int32_t>(rank), is_on(rank, layout_.node));
    if (can_never_match(shm::kAnySource)) forget_source(shm::kAnySource, true);
    for (auto it = requests.pending().begin(); it != requests.pending().end();) {
      P2pRequest& request = (it++)->second;
      if (requests.rank() != rank && !can_never_match(request.peer)) continue;
      // Only the rank can tell whether a request in the lane has succeeded just before.
      if (requests.rank() != rank && !requests.claim(request)) continue;
      eager_bytes_ -= request.eager_bytes;
      sending_.erase({requests.rank(), request.submission.id});
      requests.finish(request, EventKind::kPeerLeft);
    }
  }
}

bool P2pEngine::has_pending_sends() const {
  return std::any_of(requests_.begin(), requests_.end(), [](const RankRequests& requests) {
    return std::any_of(requests.pending().begin(), requests.pending().end(), [](const auto& it) {
      return it.second.is_send() && it.second.route() != Route::kLane;
    });
  });
}

Time P2pEngine::earliest_deadline() const {
  Time earliest = kNever;
  for (const RankRequests& requests : requests_) {
    for (const auto& [id, request] : requests.pending())
      earliest = std::min(earliest, request.deadline);
  }
  return earliest;
}

Time P2pEngine::waiting_since(Node node) const {
  Time since = kNever;
  for (const RankRequests& requests : requests_) {
    for (const auto& [id, request] : requests.pending()) {
      if (request.peer == shm::kAnySource || is_on(Rank{request.peer}, node)) {
        since = std::min(since, request.awaited_since);
      }
    }
  }
  return since;
}

void P2pEngine::postpone_deadlines(Duration delay, Time now) {
  for (RankRequests& requests : requests_) {
    for (auto& [id, request] : requests.pending()) {
      if (request.awaited_since != kNever)
        request.await_from(std::min(request.awaited_since + delay, now));
    }
  }
}

std::optional<StatusError> P2pEngine::find_overdue(Time now) const {
  // The transfers between two ranks run one at a time, so a request that has not begun may have
  // been matched, and only be waiting for one that has. The one that has begun shows the cause.
  const auto order = [](const P2pRequest& it) { return std::pair(!it.begun, it.deadline); };
  const P2pRequest* overdue = nullptr;
  const RankRequests* owner = nullptr;
  for (const RankRequests& requests : requests_) {
    for (const auto& [id, request] : requests.pending()) {
      if (request.deadline > now || (overdue != nullptr && order(*overdue) <= order(request)))
        continue;
      overdue = &request;
      owner = &requests;
    }
  }
  if (overdue == nullptr) return std::nullopt;
  return blame(owner->rank(), *overdue, owner->stage_of(*overdue, now));
}

StatusError P2pEngine::blame(Rank owner, const P2pRequest& request, shm::Wait::Stage stage) const {
  const shm::P2pSubmit& submission = request.submission;
  const shm::Roster& roster = ranks_.roster();
  if (stage == shm::Wait::Stage::kAwaitsOwnGpu) {
    return timeout_error(submission.timeout_ms,
                         roster.describe(owner) + " was still waiting for its GPU",
                         static_cast<std::int32_t>(owner));
  }
  // A transfer that has begun, and waits for this rank to stage more, is this rank's fault.
  const bool is_own_fault = stage == shm::Wait::Stage::kAwaitsOwnBuffer;
  const auto culprit = is_own_fault ? static_cast<std::int32_t>(owner) : request.peer;
  const std::string who =
      culprit == shm::kAnySource ? "no rank has" : roster.describe(Rank{culprit}) + " has";
  const std::string negation = culprit == shm::kAnySource ? "" : " not";
  const std::string what = request.begun || is_own_fault ? " not finished the transfer"
                           : request.is_send()           ? concat(" not received from rank ", owner)
                                               : concat(negation, " sent to rank ", owner);
  const std::string departed =
      culprit == shm::kAnySource && !departed_.empty()
          ? ", and " + roster.describe({departed_.begin(), departed_.end()}) + " left earlier"
          : "";
  return timeout_error(submission.timeout_ms,
                       concat(who, what, " with tag ", submission.tag, departed), culprit);
}

}  // namespace huddle::daemon
