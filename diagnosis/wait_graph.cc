#include "diagnosis/wait_graph.h"

#include <algorithm>

#include "diagnosis/format.h"

namespace huddle::diagnosis {
namespace {

using Presence = shm::JobNode::Presence;
using shm::Op;
using shm::Wait;
using shm::Waiter;

/// How many ranks a receive from any source is taken to wait for. All ranks may be in one.
constexpr std::size_t kMaxSenders = 32;

/// These two are far beyond any real job. They bound what a node's false answer can cost.
constexpr std::int64_t kLongestWait = INT64_MAX / 16;
constexpr std::size_t kMaxBlockersTried = std::size_t{64} * shm::kMaxRanks;

constexpr std::int64_t kTimeToExit = 2'000'000'000;

struct Candidate {
  const JobIndex::Place* place;
  const Wait* wait;
};

/// Of a rank's pending and failed calls, those that really hold it up.
std::vector<Candidate> blocking_waits(const JobIndex::Rank& rank) {
  const std::int64_t quiet = rank.last ? rank.last->age : 0;
  std::vector<Candidate> pending;
  std::vector<Candidate> failed;
  Waiter strongest = Waiter::kNone;
  for (const JobIndex::Place& place : rank.places) {
    for (const Wait& wait : place.status->waits) {
      if (wait.since_failure) {
        const bool is_last = wait.op == Op::kReceive
                                 ? wait.age / 2 + *wait.since_failure / 2 <= quiet / 2
                                 : *wait.since_failure <= quiet;
        // A rank that lingers long after its error has become a cause of its own.
        const bool is_recent = *wait.since_failure <= std::max(kTimeToExit, wait.age / 10);
        if (is_last && (is_recent || rank.process->is_gone)) failed.push_back({&place, &wait});
      } else if (place.status->waiter != Waiter::kNone && !place.status->is_gone) {
        pending.push_back({&place, &wait});
        strongest = std::max(strongest, place.status->waiter);
      }
    }
  }
  // A rank that a failed call has just released is still a victim of what held that call up.
  if (pending.empty()) return failed;
  if (rank.process->state == ProcessState::kStopped) return {};

  std::erase_if(pending, [&](const auto& it) { return it.place->status->waiter != strongest; });
  // A receive that the rank has gone on past belongs to a thread that listens. But if the program
  // itself is waiting, and has nothing else to wait for, it has come back to that receive.
  const auto is_passed = [&](const Candidate& it) {
    return it.wait->op == Op::kReceive && it.wait->age > quiet;
  };
  if (strongest != Waiter::kForeground || !std::ranges::all_of(pending, is_passed)) {
    std::erase_if(pending, is_passed);
  }
  return pending;
}

/// Whether the peer waits for the other end of the owner's send or receive.
bool is_matched(const Wait& wait, shm::Rank owner, const shm::RankStatus& peer) {
  return std::ranges::any_of(peer.waits, [&](const Wait& other) {
    return is_p2p(other.op) && other.op != wait.op && other.tag == wait.tag &&
           (other.peer == static_cast<std::int32_t>(owner) || other.peer == kNobody);
  });
}

}  // namespace

WaitGraph::WaitGraph(const JobIndex& index) : index_(index) {
  for (const auto& [number, rank] : index.ranks) add_waits_of(number, rank);
}

void WaitGraph::add_waits_of(std::int32_t number, const JobIndex::Rank& rank) {
  if (rank.process->join && rank.process->state != ProcessState::kStopped) {
    return add_join(number, *rank.process->join);
  }
  std::vector<Edge> edges;
  for (const auto& [place, wait] : blocking_waits(rank)) {
    if (blockers_tried_ > kMaxBlockersTried) break;
    Call& call =
        is_p2p(wait->op) ? transfer(number, *place, *wait) : collective(number, *place, *wait);
    const bool has_failed = wait->since_failure.has_value();
    if (call.blockers.empty() || (has_failed && call.blockers.front().fault == Fault::kUnderWay)) {
      continue;
    }
    // A rank that has made a call since it began to receive has been held up only since then.
    const std::int64_t since =
        wait->op == Op::kReceive && rank.last ? rank.last->age : kLongestWait;
    const std::int64_t age = std::clamp<std::int64_t>(std::min(wait->age, since), 0, kLongestWait);
    call.info.age = std::max(call.info.age, age);
    edges.push_back({number, &call, age, place->status->waiter, has_failed});
  }
  std::ranges::stable_sort(edges, std::greater(), &Edge::age);
  if (!edges.empty()) waits_[number] = std::move(edges);
}

void WaitGraph::add_join(std::int32_t waiter, const shm::JoinWait& join) {
  const std::int64_t age = std::clamp<std::int64_t>(join.age, 0, kLongestWait);
  Call& call = other_calls_.emplace_back(Call{{{{shm::Op::kJoin}, age}, join.group}});
  for (const std::int32_t rank : join.absent) {
    const JobIndex::Rank* found = index_.find(rank);
    if (found == nullptr) continue;
    const Presence presence = found->node->presence;
    call.blockers.push_back({rank, presence == Presence::kSilent   ? Fault::kSilentNode
                                   : presence == Presence::kAbsent ? Fault::kGone
                                                                   : Fault::kAbsent});
  }
  if (!call.blockers.empty()) waits_[waiter] = {{waiter, &call, age, Waiter::kForeground}};
}

WaitGraph::Call& WaitGraph::collective(std::int32_t waiter, const JobIndex::Place& place,
                                       const Wait& wait) {
  const JobIndex::Group& group = *place.group;
  const auto [entry, is_new] = collectives_.try_emplace({&group, wait.number});
  Call& call = entry->second;
  if (!is_new) return call;
  call.info = {{wait, 0}, place.part->name, place.part->id};

  std::vector<Blocker> cut_off;
  const auto size =
      static_cast<std::int32_t>(std::min<std::uint32_t>(place.part->size, shm::kMaxRanks));
  blockers_tried_ += static_cast<std::size_t>(size);
  for (std::int32_t member = 0; member < size; ++member) {
    const std::int32_t rank = place.part->global_rank(member);
    const auto found = group.ranks.find(rank);
    const shm::RankStatus* status = found != group.ranks.end() ? found->second : nullptr;
    if (status != nullptr && status->is_stalled) {
      call.blockers.push_back({rank, status->awaits_gpu ? Fault::kAwaitsGpu : Fault::kStalled});
    } else if (status == nullptr || status->collectives <= wait.number) {
      call.blockers.push_back(absent(rank, group));
    } else if (is_link_silent(waiter, rank)) {
      cut_off.push_back({rank, Fault::kSilentLink});
    }
  }
  if (call.blockers.empty()) call.blockers = std::move(cut_off);
  if (call.blockers.empty()) call.blockers.push_back({waiter, Fault::kUnderWay});
  return call;
}

WaitGraph::Call& WaitGraph::transfer(std::int32_t waiter, const JobIndex::Place& place,
                                     const Wait& wait) {
  const JobIndex::Group& group = *place.group;
  Call& call = other_calls_.emplace_back();
  call.info = {
      {with_global_peer<shm::CallInfo>(wait, *place.part), 0}, place.part->name, place.part->id};
  const std::int32_t peer = call.info.peer;
  const auto found = group.ranks.find(peer);

  if (wait.stage == Wait::Stage::kAwaitsOwnGpu) {
    call.blockers = {{waiter, Fault::kAwaitsGpu}};
  } else if (peer == kNobody) {
    // Any of the other ranks could send, if it has not left.
    for (const auto& [rank, status] : group.ranks) {
      if (call.blockers.size() == kMaxSenders) break;
      ++blockers_tried_;
      if (rank != waiter && !status->is_gone) call.blockers.push_back({rank});
    }
  } else if (found == group.ranks.end() ||
             (wait.stage == Wait::Stage::kUnmatched &&
              !is_matched(wait, place.status->rank, *found->second))) {
    call.blockers = {absent(peer, group)};
  } else if (is_link_silent(waiter, peer)) {
    call.blockers = {{peer, Fault::kSilentLink}};
  } else if (index_.ranks.at(peer).process->state == ProcessState::kStopped) {
    call.blockers = {{peer, Fault::kStalled}};
  } else {
    call.blockers = {{waiter, Fault::kUnderWay}};
  }
  return call;
}

WaitGraph::Blocker WaitGraph::absent(std::int32_t rank, const JobIndex::Group& group) const {
  const JobIndex::Rank* found = index_.find(rank);
  if (found == nullptr || found->node->presence == Presence::kSilent) {
    return {rank, Fault::kSilentNode};
  }
  return {rank, group.ranks.contains(rank) ? Fault::kAbsent : Fault::kGone};
}

bool WaitGraph::is_link_silent(std::int32_t one, std::int32_t other) const {
  const shm::JobNode& near = *index_.ranks.at(one).node;
  const shm::JobNode& far = *index_.ranks.at(other).node;
  return std::ranges::count(near.silent_links, far.id) != 0 ||
         std::ranges::count(far.silent_links, near.id) != 0;
}

void WaitGraph::drop_younger_than(std::int64_t age) {
  for (auto& [rank, edges] : waits_) {
    std::erase_if(edges, [&](const Edge& it) { return it.age < age; });
  }
  std::erase_if(waits_, [](const auto& it) { return it.second.empty(); });
}

}  // namespace huddle::diagnosis
