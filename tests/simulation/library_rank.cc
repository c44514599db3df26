#include "tests/simulation/library_rank.h"

#include <algorithm>
#include <numeric>

#include "libclient/api/handles.h"
#include "libclient/bootstrap/attach.h"
#include "tests/simulation/virtual_time.h"

namespace huddle::simulation {
namespace {

using Collective = Program::Collective;

/// What an output holds before its call, and every buffer after it.
constexpr std::uint32_t kUnwritten = 0xfeedface;

/// Word i of a block or message is `(seed + i * kStride) * weight`. A collective's weight is 2^r
/// for rank r's input, so a sum shows which ranks it includes.
constexpr std::uint32_t kStride = 2654435761U;

void fill_words(std::span<std::uint32_t> words, std::uint32_t seed, std::uint32_t weight = 1) {
  for (std::uint32_t& word : words) word = std::exchange(seed, seed + kStride) * weight;
}

bool holds_words(std::span<const std::uint32_t> words, std::uint32_t seed,
                 std::uint32_t weight = 1) {
  std::uint32_t difference = 0;
  for (const std::uint32_t word : words) {
    difference |= word ^ (std::exchange(seed, seed + kStride) * weight);
  }
  return difference == 0;
}

bool is_unwritten(std::span<const std::uint32_t> words) {
  // If the first word is the pattern and each word equals the next, all are the pattern.
  return words.empty() ||
         (words[0] == kUnwritten && std::equal(words.begin() + 1, words.end(), words.begin()));
}

std::size_t blocks_on(Collective::Side side, bool is_root, std::size_t size) {
  const bool is_root_only =
      side == Collective::kOneBlockOnRoot || side == Collective::kAllBlocksOnRoot;
  if (side == Collective::kNone || (is_root_only && !is_root)) return 0;
  return side >= Collective::kAllBlocks ? size : 1;
}

huddle_status call_collective(Collective::Kind kind, huddle_group* group, const void* in, void* out,
                              std::size_t count, int root, const huddle_call_options* options,
                              huddle_request** request) {
  constexpr huddle_dtype kType = HUDDLE_UINT32;
  switch (kind) {
    case Collective::kAllreduce:
      return huddle_allreduce(group, in, out, count, kType, HUDDLE_SUM, options, request);
    case Collective::kReduce:
      return huddle_reduce(group, in, out, count, kType, HUDDLE_SUM, root, options, request);
    case Collective::kBroadcast:
      return huddle_broadcast(group, in, out, count, kType, root, options, request);
    case Collective::kAllgather:
      return huddle_allgather(group, in, out, count, kType, options, request);
    case Collective::kGather:
      return huddle_gather(group, in, out, count, kType, root, options, request);
    case Collective::kScatter:
      return huddle_scatter(group, in, out, count, kType, root, options, request);
    case Collective::kReduceScatter:
      return huddle_reduce_scatter(group, in, out, count, kType, HUDDLE_SUM, options, request);
    case Collective::kAlltoall:
      return huddle_alltoall(group, in, out, count, kType, options, request);
    default:
      return huddle_barrier(group, options, request);
  }
}

huddle_status call_uneven(Collective::Kind kind, huddle_group* group, const void* in, void* out,
                          const std::size_t* counts, const std::size_t* out_counts, int root,
                          const huddle_call_options* options, huddle_request** request) {
  constexpr huddle_dtype kType = HUDDLE_UINT32;
  switch (kind) {
    case Collective::kAllgather:
      return huddle_allgatherv(group, in, out, counts, kType, options, request);
    case Collective::kGather:
      return huddle_gatherv(group, in, out, counts, kType, root, options, request);
    case Collective::kScatter:
      return huddle_scatterv(group, in, out, counts, kType, root, options, request);
    case Collective::kReduceScatter:
      return huddle_reduce_scatterv(group, in, out, counts, kType, HUDDLE_SUM, options, request);
    default:
      return huddle_alltoallv(group, in, out, counts, out_counts, kType, options, request);
  }
}

std::size_t sum_of(const std::vector<std::size_t>& counts) {
  return std::accumulate(counts.begin(), counts.end(), std::size_t{0});
}

StatusError last_error(huddle_status status) {
  return {status, huddle_last_error(), huddle_last_culprit()};
}

/// Tells apart the messages of a step: by their tag, their sender, and their order from that
/// sender.
std::size_t message_id(std::int64_t tag, std::size_t sender, std::size_t order) {
  return static_cast<std::size_t>(tag + 1) % 4 + 4 * (sender + 8 * order);
}

}  // namespace

// Which segment an allocation comes from depends on the segments' addresses, which differ between
// runs. A new segment takes a quarter of the heap's size, so this leaves one that holds everything.
void LibraryRank::prepare_heap() {
  void* large = nullptr;
  void* kept = nullptr;
  require(huddle_alloc(1 << 30, &large) == HUDDLE_OK && huddle_alloc(1, &kept) == HUDDLE_OK &&
              huddle_free(large) == HUDDLE_OK,
          "cannot prepare the heap");
}

LibraryRank::LibraryRank(std::unique_ptr<Node>& node, daemon::Account& account,
                         const Program& program, int rank, StepsBegun& steps_begun,
                         Outcome& outcome)
    : program_(program),
      first_rank_(rank),
      steps_begun_(steps_begun),
      outcome_(outcome),
      process_(node, account) {}

void LibraryRank::join(const shm::Roster& roster) {
  process_.start_thread([this, &roster] {
    try {
      run(roster);
    } catch (const std::logic_error& error) {
      violation_ = concat("rank ", first_rank_, ": ", error.what());
    }
    ended_ = true;
  });
}

bool LibraryRank::step() {
  const bool has_run = !ended_ && process_.step();
  require(violation_.empty(), violation_);
  return has_run;
}

void LibraryRank::end(const std::optional<shm::Leave>& leave) {
  if (!std::exchange(ended_, true)) process_.end(leave);
}

void LibraryRank::abort() {
  if (!is_in_program_ || std::exchange(is_aborting_, true)) return;
  process_.start_thread([this] {
    huddle_abort(group_);
    is_aborting_ = false;
  });
}

void LibraryRank::check_buffers() const {
  require(std::ranges::all_of(overwritten_, is_unwritten), "a buffer of rank ", first_rank_,
          " was written after its call had ended");
}

void LibraryRank::run(const shm::Roster& roster) {
  attach(roster);
  while (group_ != nullptr && !run_program()) shrink();
  if (group_ == nullptr) return;
  succeeded_ = true;
  if (process_.has_read_a_block()) outcome_.note("block read from a peer");
  if (process_.was_refused_a_block()) outcome_.note("read of a block refused");
  huddle_leave(group_);
}

// The steps of huddle_join that follow the bootstrap at the store, which joins.cc simulates.
void LibraryRank::attach(const shm::Roster& roster) {
  try {
    const auto connection = client::Connection::open("simulated.sock", kNever);
    if (!connection) throw StatusError(HUDDLE_ERROR_DAEMON_LOST, "no daemon listens");
    connection->request_welcome(shm::Hello{}, deadline_after(Clock::now(), kTimeoutMs));
    client::PendingAttach attach(connection, {roster, shm::Rank{first_rank_}, kTimeoutMs});
    has_attached_ = true;
    const bool uses_lane = std::cmp_not_equal(first_rank_, program_.rank_without_lane);
    group_ = new huddle_group{std::move(attach).await_everyone({kTimeoutMs, uses_lane}, [] {})};
  } catch (const StatusError& error) {
    refusal_ = error;
  }
}

bool LibraryRank::run_program() {
  require(memberships_.size() < kMaxGenerations, "a group fails each time that it is shrunk");
  Membership& membership = memberships_.emplace_back();
  membership.group = group_->group->id();
  nodes_of_ranks_.clear();
  for (const shm::RankInfo& member : group_->group->roster().ranks) {
    // The job has put each rank's number in the first group in place of its pid.
    membership.members.push_back(member.pid);
    nodes_of_ranks_.push_back(member.node);
  }
  rank_ = static_cast<std::size_t>(huddle_rank(group_));
  size_ = static_cast<std::size_t>(huddle_size(group_));
  require(membership.members.at(rank_) == first_rank_, "it has another rank's place");
  received_.clear();
  std::vector<std::size_t>& begun = steps_begun_[membership.group];
  begun.resize(size_);

  is_in_program_ = true;
  const std::size_t max_pending = std::array<std::size_t, 4>{0, 0, 3, 100}[pick(4)];
  for (std::size_t number = 0; number < program_.steps.size() && !membership.failure; ++number) {
    // The rank computes, and only the library's progress thread can advance its pending calls.
    for (std::size_t turns = pick(number < 20 ? 4 : 40) == 0 ? pick(40) : 0; turns != 0; --turns) {
      Actor::yield();
    }
    // Sends are not ordered with collectives, so other ranks could otherwise finish the program
    // before a mismatched one is matched.
    if (number + 1 == program_.steps.size() && program_.mismatch() != nullptr) {
      while (!pending_.empty() && !membership.failure) finish_oldest();
      if (membership.failure) break;
    }
    begun[rank_] = number + 1;
    makes_blocking_calls_ = max_pending == 0 || (max_pending < 100 && pick(2) == 0);
    if (program_.steps[number].collective != nullptr) {
      start_collective(number);
    } else {
      start_sends(number);
    }
    while (pending_.size() > max_pending && !membership.failure) finish_oldest();
  }
  while (!pending_.empty() && !membership.failure) finish_oldest();
  is_in_program_ = false;
  if (is_aborting_) Actor::wait([this] { return !is_aborting_; });
  return !membership.failure;
}

void LibraryRank::shrink() {
  huddle_group* survivors = nullptr;
  if (const huddle_status status = huddle_shrink(group_, &survivors); status != HUDDLE_OK) {
    refusal_ = last_error(status);
  }
  // Sends and receives outlive a rank's leaving, so only the shrink is sure to have ended them.
  while (!pending_.empty()) finish_oldest();
  huddle_leave(std::exchange(group_, survivors));
}

std::vector<std::size_t> LibraryRank::counts_of(const Program::Step& step, bool is_input,
                                                bool of_all) const {
  const Collective::Side side = is_input ? step.collective->in : step.collective->out;
  std::vector<std::size_t> counts(of_all ? size_
                                         : blocks_on(side, rank_ == step.root % size_, size_));
  for (std::size_t block = 0; block < counts.size(); ++block) {
    const bool is_own = !of_all && side < Collective::kAllBlocks;
    counts[block] = step.count_of(rank_, is_own ? rank_ : block, is_input);
  }
  return counts;
}

void LibraryRank::start_collective(std::size_t number) {
  const Program::Step& step = program_.steps[number];
  const Collective& collective = *step.collective;
  const Program::Error error = error_in(number);
  const bool errs = rank_ == step.erring_rank;
  const std::size_t extra = errs && error == Program::Error::kMismatch ? 1 : 0;
  const auto counts_with_extra = [&](bool is_input, bool of_all) {
    std::vector<std::size_t> counts = counts_of(step, is_input, of_all);
    for (std::size_t& count : counts) count += extra;
    return counts;
  };
  const std::vector<std::size_t> in_counts = counts_with_extra(/*is_input=*/true, /*of_all=*/false);
  const std::vector<std::size_t> out_counts =
      counts_with_extra(/*is_input=*/false, /*of_all=*/false);

  PendingCall& call = pending_.emplace_back(PendingCall{number});
  call.in = allocate(number, sum_of(in_counts));
  // In place, an all-to-all is staged even in shared memory, and would upset `Program::lane_steps`.
  const bool is_staged_anyway = collective.kind == Collective::kAlltoall &&
                                (uses_shared_memory(number) || step.unevenness != 0);
  const bool is_in_place = !is_staged_anyway && in_counts == out_counts &&
                           error == Program::Error::kNone && pick(2) == 0;
  call.out = is_in_place ? call.in : allocate(number, sum_of(out_counts));
  for (std::size_t block = 0, start = 0; block < in_counts.size(); start += in_counts[block++]) {
    fill_words(call.in.subspan(start, in_counts[block]), seed_of(number, block), 1U << rank_);
  }
  call.check_success = [this](const PendingCall& it) { check_collective(it); };

  huddle_call_options options = HUDDLE_CALL_OPTIONS_INIT;
  if (errs && error == Program::Error::kBadArgument) options.mistake = "a bad argument";
  const auto root = static_cast<int>(step.root % size_);
  start(call, makes_blocking_calls_, [&](huddle_request** request) {
    if (step.unevenness == 0) {
      return call_collective(collective.kind, group_, call.in.data(), call.out.data(),
                             step.count + extra, root, &options, request);
    }
    return call_uneven(collective.kind, group_, call.in.data(), call.out.data(),
                       counts_with_extra(/*is_input=*/true, /*of_all=*/true).data(),
                       out_counts.data(), root, &options, request);
  });
}

void LibraryRank::check_collective(const PendingCall& call) const {
  const Program::Step& step = program_.steps[call.step];
  const Collective& collective = *step.collective;
  require(error_in(call.step) == Program::Error::kNone, "step ", call.step, " hid an error");
  const std::size_t root = step.root % size_;
  for (std::size_t rank = 0; rank < size_; ++rank) require_begun(rank, call.step);

  const std::size_t source_block = collective.in >= Collective::kAllBlocks ? rank_ : 0;
  const bool is_from_root = blocks_on(collective.in, /*is_root=*/false, size_) == 0;
  std::vector<std::size_t> counts = counts_of(step, /*is_input=*/false, /*of_all=*/false);
  for (std::size_t block = 0, start = 0; block < counts.size(); start += counts[block++]) {
    const std::uint32_t weight =
        collective.reduces ? (1U << size_) - 1 : 1U << (is_from_root ? root : block);
    require(holds_words(call.out.subspan(start, counts[block]), seed_of(call.step, source_block),
                        weight),
            "step ", call.step, " gave a wrong block ", block);
  }
  if (call.in.data() == call.out.data()) return;
  counts = counts_of(step, /*is_input=*/true, /*of_all=*/false);
  for (std::size_t block = 0, start = 0; block < counts.size(); start += counts[block++]) {
    require(
        holds_words(call.in.subspan(start, counts[block]), seed_of(call.step, block), 1U << rank_),
        "step ", call.step, " changed its input");
  }
}

// Each rank takes the tags in an order of its own. Only the last call may block, or two ranks could
// wait for each other.
void LibraryRank::start_sends(std::size_t number) {
  const std::vector<Program::Traffic>& all = program_.steps[number].traffic;
  std::vector<std::function<void(bool)>> calls;
  const std::size_t first = pick(all.size());
  for (std::size_t i = 0; i < all.size(); ++i) {
    const Program::Traffic* traffic = &all[(first + i) % all.size()];
    for (std::size_t message = 0; message < traffic->senders.size(); ++message) {
      if (traffic->senders[message] % size_ == rank_) {
        calls.emplace_back([=, this](bool last) { start_send(number, *traffic, message, last); });
      }
      if (traffic->receiver % size_ == rank_) {
        calls.emplace_back(
            [=, this](bool last) { start_receive(number, *traffic, message, last); });
      }
    }
  }
  for (const auto& call : calls) call(&call == &calls.back());
}

void LibraryRank::start_send(std::size_t number, const Program::Traffic& traffic,
                             std::size_t message, bool is_last) {
  const std::size_t receiver = traffic.receiver % size_;
  const bool errs = error_in(number) == Program::Error::kMismatch && message == 0 &&
                    &traffic == program_.steps[number].traffic.data();
  const auto order = static_cast<std::size_t>(
      std::ranges::count_if(std::span(traffic.senders).first(message),
                            [this](std::size_t it) { return it % size_ == rank_; }));
  const std::uint32_t seed = seed_of(number, message_id(traffic.tag, rank_, order));

  PendingCall& call = pending_.emplace_back(PendingCall{number});
  call.in = allocate(number, traffic.count + (errs ? 1 : 0));
  fill_words(call.in, seed);
  call.check_success = [=, this](const PendingCall& it) {
    require(!errs, "step ", number, " hid a mismatch");
    // A send completes only when it has been received.
    require_begun(receiver, number);
    require(holds_words(it.in, seed), "step ", number, " changed the input of a send");
    note_message("send", number, receiver, it.in.size());
  };
  start(call, makes_blocking_calls_ && is_last, [&](huddle_request** request) {
    return huddle_send(group_, call.in.data(), call.in.size(), HUDDLE_UINT32,
                       static_cast<int>(receiver), traffic.tag, nullptr, request);
  });
}

void LibraryRank::start_receive(std::size_t number, const Program::Traffic& traffic,
                                std::size_t message, bool is_last) {
  const int source = message < traffic.named ? static_cast<int>(traffic.senders[message] % size_)
                                             : HUDDLE_ANY_SOURCE;
  PendingCall& call = pending_.emplace_back(PendingCall{number});
  call.out = allocate(number, traffic.count);
  call.check_success = [=, this, &traffic](const PendingCall& it) {
    const auto sender = static_cast<std::size_t>(it.sender);
    require(source == HUDDLE_ANY_SOURCE || it.sender == source, "step ", number,
            " received from a rank that it did not name");
    const auto sent = static_cast<std::size_t>(std::ranges::count_if(
        traffic.senders, [&](std::size_t each) { return each % size_ == sender; }));
    // Receives are checked in the order in which they were started, so this is the sender's next
    // message. But a receive that has failed may have taken one first.
    std::size_t& order = received_[{traffic.tag, sender}];
    const auto is_next = [&] {
      return holds_words(it.out, seed_of(number, message_id(traffic.tag, sender, order)));
    };
    while (memberships_.back().failure && order < sent && !is_next()) ++order;
    require(order < sent && is_next(), "receive ", message, " of step ", number,
            " does not hold the next message from rank ", it.sender);
    ++order;
    note_message("receive", number, sender, it.out.size());
    if (source != HUDDLE_ANY_SOURCE) return;
    outcome_.note("receive from any source");
    const auto is_near = [&](shm::Node node) { return node == nodes_of_ranks_[rank_]; };
    const auto near = static_cast<std::size_t>(std::ranges::count_if(nodes_of_ranks_, is_near));
    if (near > 1 && near < size_) {
      outcome_.note(is_near(nodes_of_ranks_[sender]) ? "contested receive, local send"
                                                     : "contested receive, remote send");
    }
  };
  start(call, makes_blocking_calls_ && is_last, [&](huddle_request** request) {
    return huddle_recv(group_, call.out.data(), call.out.size(), HUDDLE_UINT32, source, traffic.tag,
                       &call.sender, nullptr, request);
  });
}

void LibraryRank::start(PendingCall& pending, bool blocks,
                        const std::function<huddle_status(huddle_request**)>& call) {
  const huddle_status status = call(blocks ? nullptr : &pending.request);
  if (pending.request == nullptr) pending.result = last_error(status);
}

void LibraryRank::finish_oldest() {
  PendingCall& call = pending_.front();
  if (call.request != nullptr) {
    call.result = last_error(huddle_wait(call.request, -1));
    huddle_request_free(call.request);
  }
  const huddle_status status = call.result.status;
  const Program::Step& step = program_.steps[call.step];
  const Program::Error error = error_in(call.step);
  Membership& membership = memberships_.back();
  if (status == HUDDLE_OK) {
    call.check_success(call);
    membership.has_completed_a_collective |= step.collective != nullptr;
  } else if (status == HUDDLE_ERROR_ARGUMENT) {
    require(error == Program::Error::kBadArgument &&
                call.result.culprit == static_cast<int>(step.erring_rank),
            call.result.message);
    outcome_.note("bad argument");
  } else {
    require(status != HUDDLE_ERROR_SYSTEM && status != HUDDLE_ERROR_QUOTA, call.result.message);
    if (!membership.failure) membership.failure = call.result;
  }
  if (step.collective != nullptr && error != Program::Error::kNone) {
    require(is_unwritten(call.out), "step ", call.step, " was refused, but wrote its output");
  }

  // No other rank may get a result from what the buffers hold now. After UNCONFIRMED, the daemon is
  // allowed to write to them.
  for (const Words words : {call.in, call.out}) {
    std::ranges::fill(words, kUnwritten);
    if (status != HUDDLE_ERROR_UNCONFIRMED) overwritten_.push_back(words);
  }
  pending_.pop_front();
}

void LibraryRank::require_begun(std::size_t rank, std::size_t step) const {
  require(steps_begun_.at(memberships_.back().group)[rank] > step, "step ", step,
          " has succeeded before rank ", rank, " began it");
}

void LibraryRank::note_message(const char* call, std::size_t step, std::size_t peer,
                               std::size_t count) {
  const std::size_t bytes = count * sizeof(std::uint32_t);
  const bool is_local = nodes_of_ranks_[peer] == nodes_of_ranks_[rank_];
  // A staging window holds 1 MiB.
  const char* size = bytes <= shm::kEagerBytes ? "small" : bytes <= 1 << 20 ? "medium" : "large";
  outcome_.note(concat(size, is_local ? " local " : " remote ", call,
                       uses_shared_memory(step) ? " in shared memory" : " in private memory"));
  if (is_local && program_.rank_without_lane < program_.ranks)
    outcome_.note("local send with the lane off");
  if (peer == rank_) outcome_.note("send to self");
}

// Buffers are never freed, so that a late write to one shows in `check_buffers`.
LibraryRank::Words LibraryRank::allocate(std::size_t step, std::size_t count) {
  if (count == 0) return {};
  if (!uses_shared_memory(step)) return private_memory_.emplace_back(count, kUnwritten);
  void* memory = nullptr;
  require(huddle_alloc(count * sizeof(std::uint32_t), &memory) == HUDDLE_OK, "out of memory");
  const Words words(static_cast<std::uint32_t*>(memory), count);
  std::ranges::fill(words, kUnwritten);
  return words;
}

bool LibraryRank::uses_shared_memory(std::size_t step) const {
  return (program_.steps[step].shared_memory_ranks >> first_rank_ & 1) != 0;
}

Program::Error LibraryRank::error_in(std::size_t step) const {
  return memberships_.size() == 1 ? program_.steps[step].error : Program::Error::kNone;
}

std::uint32_t LibraryRank::seed_of(std::size_t step, std::size_t source) const {
  return static_cast<std::uint32_t>(((step * 8192 + source) * 8 + memberships_.size()) * 2 + 1);
}

}  // namespace huddle::simulation
