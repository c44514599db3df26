#include "tests/simulation/large_job.h"

#include <sys/resource.h>

#include <algorithm>
#include <ctime>

#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {

namespace {

using namespace std::chrono_literals;

Duration cpu_time() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

LargeJob::LargeJob(std::size_t nodes)
    : memory_(std::make_shared<shm::Mapping>(shm::create_segment("ranks", nodes * kMaxWords * 4))),
      ranks_(nodes) {
  // Each node takes four descriptors.
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);

  start_simulation(nodes);
  network_.latency = 1ms;
  for (std::size_t i = 0; i < nodes; ++i) {
    ranks_[i].node = std::make_unique<Node>(network_, static_cast<int>(i), daemon::Timeouts());
  }
}

LargeJob::~LargeJob() {
  ranks_.clear();
  return_to_real_time();
}

bool LargeJob::step(RankOnNode& rank) {
  if (!rank.node || rank.is_frozen) return false;
  bool has_worked = false;
  for (bool is_busy = true; is_busy; has_worked |= is_busy) {
    is_busy = false;
    for (int phase = 0; phase < Node::kPhases; ++phase) is_busy |= rank.node->step();
  }
  if (rank.may_exit && rank.may_exit()) {
    rank.may_exit = nullptr;
    rank.node.reset();
  }
  return has_worked;
}

void LargeJob::tick() {
  bool is_busy = false;
  for (RankOnNode& rank : ranks_) is_busy |= step(rank);
  idle_ticks_ = is_busy ? 0 : idle_ticks_ + 1;
  advance_clock(idle_ticks_ > 1 ? 20ms : 1ms);
}

void LargeJob::run_for(Duration length) {
  idle_ticks_ = 0;
  for (const Time end = Clock::now() + length; Clock::now() < end;) tick();
}

std::optional<Duration> LargeJob::run_until(const std::function<bool(std::size_t)>& holds,
                                            Duration limit) {
  const Time start = Clock::now();
  std::size_t next = 0;
  for (idle_ticks_ = 0; Clock::now() - start < limit;) {
    tick();
    while (next < size() && (!remains(next) || holds(next))) ++next;
    if (next == size()) return Clock::now() - start;
  }
  return std::nullopt;
}

bool LargeJob::join() {
  shm::Roster roster{.secret = Token::random(), .name = "job"};
  for (const RankOnNode& rank : ranks_) {
    roster.ranks.push_back({static_cast<shm::Node>(roster.nodes.size())});
    roster.nodes.push_back(std::make_shared<const shm::NodeInfo>(rank.node->info));
  }
  for (std::size_t i = 0; i < size(); ++i) {
    RankOnNode& rank = ranks_[i];
    const Duration start = cpu_time();
    rank.members.emplace_back(memory_).attach(*rank.node, rank.account,
                                              {roster, static_cast<shm::Rank>(i), kTimeoutMs});
    longest_attach_ = std::max(longest_attach_, cpu_time() - start);
  }
  return run_until([this](std::size_t i) { return member(i).has_joined; }, 10s).has_value();
}

std::span<std::uint32_t> LargeJob::words_of(std::size_t rank, std::size_t words) const {
  return {reinterpret_cast<std::uint32_t*>(memory_->data()) + rank * kMaxWords, words};
}

void LargeJob::post_sum(std::size_t rank, std::size_t words, std::int64_t timeout_ms) {
  std::uint32_t factor = 1;
  for (std::uint32_t& word : words_of(rank, words))
    word = static_cast<std::uint32_t>(rank) * factor++;
  ranks_[rank].members.back().post_sum(rank * kMaxWords * 4, words, timeout_ms);
}

bool LargeJob::sum(std::size_t words) {
  std::uint32_t total = 0;
  for (std::size_t i = 0; i < size(); ++i) {
    if (!remains(i)) continue;
    post_sum(i, words);
    total += static_cast<std::uint32_t>(i);
  }
  const auto has_result = [&](std::size_t i) {
    std::uint32_t factor = 1;
    return member(i).completion_queue().completed.load() == member(i).posted &&
           std::ranges::all_of(words_of(i, words), [&](auto it) { return it == total * factor++; });
  };
  return run_until(has_result, 10s).has_value();
}

bool LargeJob::shrink() {
  std::vector<shm::Rank> survivors;
  for (std::size_t i = 0; i < size(); ++i) {
    if (!remains(i)) continue;
    RankOnNode& rank = ranks_[i];
    survivors.push_back(static_cast<shm::Rank>(i));
    rank.members.back().unmap();
    const shm::Shrink request{member(i).segment_info.group, survivors.back(), kTimeoutMs};
    rank.members.emplace_back(memory_).shrink(*rank.node, rank.account, request);
  }
  const auto has_gone_on = [&](std::size_t i) {
    if (!member(i).has_joined || member(i).shrunk->survivors != survivors) return false;
    ranks_[i].members.front().depart(shm::Leave{});
    return true;
  };
  return run_until(has_gone_on, 120s).has_value();
}

void LargeJob::post_p2p(std::size_t rank, shm::P2pSubmit::Kind kind, std::int32_t peer) {
  ranks_[rank].outcome.reset();
  ranks_[rank].members.back().post(shm::P2pSubmit{.kind = kind,
                                                  .id = shm::request_id(++ranks_[rank].requests, 0),
                                                  .peer = peer,
                                                  .dtype = HUDDLE_UINT8,
                                                  .timeout_ms = 10 * kTimeoutMs,
                                                  .is_awaited = 1});
}

std::optional<shm::P2pEvent::Kind> LargeJob::p2p_outcome(std::size_t rank) {
  RankOnNode& it = ranks_[rank];
  if (const auto event = member(rank).submission_queue().p2p_events.pop(it.events_read)) {
    it.outcome = event->kind;
  }
  return it.outcome;
}

void LargeJob::kill_daemon(std::size_t rank) {
  ranks_[rank].remains = false;
  ranks_[rank].node.reset();
}

void LargeJob::leave(std::size_t rank, bool kills_daemon) {
  RankOnNode& it = ranks_[rank];
  it.remains = false;
  daemon::DeliveryCheck is_delivered = it.members.back().leave();
  if (kills_daemon) it.may_exit = std::move(is_delivered);
}

Port::Counts LargeJob::take_counts() {
  Port::Counts most;
  for (const RankOnNode& rank : ranks_) {
    if (!rank.node) continue;
    Port& port = rank.node->port;
    const Port::Counts counts =
        std::exchange(port.counts, {.most_connections = port.connections()});
    for (const auto field :
         {&Port::Counts::connections, &Port::Counts::most_connections, &Port::Counts::sent,
          &Port::Counts::received, &Port::Counts::heartbeats}) {
      most.*field = std::max(most.*field, counts.*field);
    }
  }
  return most;
}

}  // namespace huddle::simulation
