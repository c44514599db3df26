#include "daemon/session/submission_reader.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::Collective;
using shm::kQueueDepth;
using shm::SubmissionEntry;

/// Work is counted in the counts of a list. Each rank has one entry read in a turn at least.
constexpr std::size_t kWorkForAnEntry = 64;
constexpr std::size_t kMaxWorkInATurn = 128 << 10;

/// The most that calls like this one make the daemon touch for one rank: its lists, its staging
/// slots, and in an all-to-all between nodes the copies that are packed for the network.
std::size_t memory_used(const RankBuffers& buffers, std::size_t slot_bytes, bool is_packed) {
  constexpr std::size_t kPage = 4096;
  const shm::Shape& shape = buffers.shape;
  const std::uint64_t blocks =
      shape.first_out_subslot != 0 ? shape.in.total() + shape.out.total() : shape.all.total();
  const std::size_t in_a_slot =
      std::min<std::uint64_t>(slot_bytes, blocks * shape.width + shape.subslots * kPage);
  return kQueueDepth * buffers.list.size() * sizeof(std::uint64_t) +
         shm::kWindow * in_a_slot * ((buffers.staged_slices != 0 ? 1 : 0) + (is_packed ? 1 : 0));
}

/// libhuddle has checked all this already, with better messages. But a client need not be
/// libhuddle.
bool is_well_formed(const SubmissionEntry& entry, int ranks) {
  const shm::Signature& signature = entry.signature;
  if (!signature.choice.suits(signature.collective)) return false;
  if (signature.collective == Collective::kBarrier) {
    return signature == shm::Signature{.choice = signature.choice};
  }
  const shm::Traits& kind = traits(signature.collective);
  const bool is_sparse = signature.collective == Collective::kSparseAllreduce;
  const std::size_t list_size = shm::list_size(signature.collective, signature.form, ranks);
  const std::size_t width = kernels::element_bytes(signature.dtype);
  const bool scales = signature.op == HUDDLE_PREMUL_SUM;
  return width != 0 && signature.count <= shm::kMaxBufferBytes / width && signature.root >= 0 &&
         signature.root < ranks &&
         (signature.form != shm::CountForm::kUneven ||
          (kind.has_blocks() && signature.count == 0)) &&
         (is_sparse ? signature.list_size <= list_size && !scales
                    : signature.list_size == list_size) &&
         (!kind.reduces || kernels::is_defined(signature.op, signature.dtype)) &&
         (!scales || kernels::is_valid_scale(entry.scale, signature.dtype)) &&
         (!is_sparse || entry.amount <= shm::kMaxBufferBytes / (8 + signature.count * width));
}

}  // namespace

bool SubmissionReader::read(std::uint64_t completed, Time now, Time& deadline) {
  bool is_for_daemon = false;
  for (std::size_t local_rank = 0; local_rank < read_.size(); ++local_rank) {
    const shm::SubmissionQueue& queue = local_ranks_.control_segment().submission_queue(local_rank);
    const std::uint64_t posted = queue.posted.load();
    if (lane_.finished(local_rank) > completed) continue;
    // `posted` may be one behind: the others can finish a call whose lane header this rank has
    // published, but whose entry it has not posted yet.
    if (posted > completed + kQueueDepth ||
        posted + (read_[local_rank] == completed) < read_[local_rank]) {
      throw local_ranks_.blame(local_rank, HUDDLE_ERROR_RANK_LOST,
                               "has corrupted its shared memory");
    }
    for (std::size_t work = 0; read_[local_rank] < posted;) {
      if (work >= kMaxWorkInATurn / read_.size() + 1) {
        is_for_daemon = true;
        break;
      }
      SubmissionEntry entry = snapshot(queue.entries[read_[local_rank] % kQueueDepth]);
      // A rank that has run ahead in the lane may have been overwriting that entry.
      if (lane_.finished(local_rank) > completed) break;
      work += kWorkForAnEntry + entry.signature.list_size;
      if (!local_ranks_.control_segment().has_lane()) entry.lane_state = shm::LaneState::kDeclined;
      is_for_daemon |= entry.lane_state == shm::LaneState::kDeclined;
      deadline = std::min(deadline, add(local_rank, read_[local_rank]++, entry, now));
    }
  }
  return is_for_daemon;
}

Time SubmissionReader::add(std::size_t local_rank, std::uint64_t number,
                           const SubmissionEntry& entry, Time now) {
  lane_.flush();
  const std::size_t place = number % kQueueDepth;
  const Time posted = entry.lane_state != shm::LaneState::kDeclined
                          ? lane_.posted_at(local_rank, number, now)
                          : now;
  Arrival& arrival = arrivals_[place];
  if (number == seen_) {
    ++seen_;
    arrival = {.call = std::make_unique<NodeCall>(), .waiting_since = posted};
    arrival.call->number = number;
    arrival.call->stopwatch = Stopwatch(posted);
    arrival.call->signature = entry.signature;
    arrival.call->buffers.resize(read_.size());
    arrival.call->scales.resize(read_.size());
  }
  ++arrival.entries;
  arrival.vote.add(entry.lane_state, entry.signature == arrival.call->signature, entry.amount);
  const Time deadline = deadline_after(posted, entry.timeout_ms);
  if (deadline < arrival.deadline.when) arrival.deadline = {deadline, number, entry.timeout_ms};

  NodeCall& call = *arrival.call;
  const shm::Rank rank = local_ranks_.rank(local_rank);
  try {
    if (entry.rejected != 0)
      throw local_ranks_.control_segment().submission_queue(local_rank).rejections[place].get();
    call.buffers[local_rank].charge = local_ranks_.charge_call(local_rank);
    describe(call, local_rank, entry);
    call.summary.add(rank, entry.signature);
  } catch (StatusError& rejection) {
    if (!is_failure(rejection.status)) rejection.status = HUDDLE_ERROR_ARGUMENT;
    rejection.culprit = static_cast<std::int32_t>(rank);
    call.summary.add(rejection);
  }
  RankBuffers& buffers = call.buffers[local_rank];
  buffers.posted = posted;
  call.summary.arrivals.add(rank, posted);
  if (arrival.entries == read_.size()) call.stopwatch.enter(Phase::kQueueing, now);
  local_ranks_.note_posted(
      local_rank,
      {.op = op_of(entry.signature.collective), .number = number, .bytes = buffers.shape.bytes()},
      posted);
  return deadline;
}

void SubmissionReader::describe(NodeCall& call, std::size_t local_rank,
                                const SubmissionEntry& entry) const {
  const auto ranks = static_cast<int>(local_ranks_.roster().ranks.size());
  if (!is_well_formed(entry, ranks)) {
    throw local_ranks_.blame(local_rank, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
  }
  const shm::Signature& signature = entry.signature;
  const std::size_t width = kernels::element_bytes(signature.dtype);
  RankBuffers& buffers = call.buffers[local_rank];
  if (signature.list_size != 0) read_list(call, local_rank, signature);
  buffers.shape = shm::Shape(signature, buffers.list, local_ranks_.rank(local_rank), ranks, width);

  std::uint64_t in_bytes = buffers.shape.in.total() * width;
  std::uint64_t out_bytes = buffers.shape.out.total() * width;
  const bool is_sparse = signature.collective == Collective::kSparseAllreduce;
  if (is_sparse) {
    buffers.sparse_entries = entry.amount;
    in_bytes = entry.amount * sizeof(std::uint64_t);
    out_bytes = entry.amount * signature.count * width;
  }
  buffers.in = local_ranks_.resolve(local_rank, entry.in, in_bytes);
  buffers.out = local_ranks_.resolve(local_rank, entry.out, out_bytes);
  call.scales[local_rank] = entry.scale;

  const bool is_on_gpu = buffers.in.gpu || buffers.out.gpu;
  const bool is_staged =
      (buffers.in.is_staged() && in_bytes != 0) || (buffers.out.is_staged() && out_bytes != 0);
  if (is_sparse && (is_on_gpu || is_staged)) {
    throw local_ranks_.blame(local_rank, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
  }
  local_ranks_.count_path(local_rank, is_on_gpu, entry.fallback);
  call.stages_gpu_memory |= entry.fallback != shm::Fallback::kNone;
  if (is_on_gpu) {
    call.gpu = &local_ranks_.gpu();
    buffers.stream = local_ranks_.await_stream(local_rank, entry.event);
  }
  if (!is_staged) return;
  buffers.slots = local_ranks_.staging_slots(local_rank);
  buffers.slot_count = static_cast<std::uint32_t>(buffers.slots.bytes.size() /
                                                  local_ranks_.control_segment().slot_bytes());
  buffers.first_slot = entry.first_slot;
  buffers.slots_filled = &local_ranks_.control_segment().submission_queue(local_rank).slots_filled;
  buffers.staged_slices =
      buffers.shape.slicing(local_ranks_.control_segment().slot_bytes()).slices();
}

void SubmissionReader::read_list(NodeCall& call, std::size_t local_rank,
                                 const shm::Signature& signature) const {
  std::vector<std::uint64_t>& list = call.buffers[local_rank].list;
  const std::uint64_t* posted = local_ranks_.control_segment().list(local_rank, call.number);
  list.assign(posted, posted + signature.list_size);
  if (signature.collective == Collective::kSparseAllreduce) return;
  if (signature.collective == Collective::kAlltoall) {
    call.summary.add_pairs(local_ranks_.rank(local_rank), list);
    return;
  }
  // One rank's counts are applied to the buffers of all local ranks, so the lists themselves must
  // be equal, and not just their hashes.
  for (const RankBuffers& other : call.buffers) {
    if (other.list.empty() || &other.list == &list) continue;
    if (signature == call.signature && call.summary.is_unanimous() && other.list != list) {
      throw local_ranks_.blame(local_rank, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
    }
    break;
  }
}

std::unique_ptr<NodeCall> SubmissionReader::take() {
  Arrival& arrival = arrivals_[taken_ % kQueueDepth];
  const shm::LaneVote* vote = next_vote();
  if (vote == nullptr || vote->is_for_lane()) return nullptr;
  ++taken_;
  NodeCall& call = *arrival.call;
  const bool is_packed =
      call.signature.collective == Collective::kAlltoall && local_ranks_.roster().nodes.size() > 1;
  try {
    for (std::size_t local_rank = 0; local_rank < read_.size(); ++local_rank) {
      local_ranks_.charge_use(local_rank,
                              memory_used(call.buffers[local_rank],
                                          local_ranks_.control_segment().slot_bytes(), is_packed));
    }
  } catch (const StatusError& rejection) {
    call.summary.add(rejection);
  }
  return std::move(arrival.call);
}

const shm::LaneVote* SubmissionReader::next_vote() const {
  const Arrival& arrival = arrivals_[taken_ % kQueueDepth];
  return taken_ != seen_ && arrival.entries == read_.size() ? &arrival.vote : nullptr;
}

std::uint64_t SubmissionReader::follow_lane(std::uint64_t completed) {
  if (taken_ != completed) return 0;
  const std::uint64_t finished =
      std::min(lane_.finished(), completed + shm::timing_ring_size(read_.size()));
  std::uint64_t end = std::max(taken_, finished);
  const auto is_settled = [this](const Arrival& arrival) {
    return arrival.entries == read_.size() && arrival.vote.is_copied_in();
  };
  while (end < seen_ && is_settled(arrivals_[end % kQueueDepth])) ++end;
  if (end == completed) return 0;

  lane_.add(completed, end);
  // The statistics count the calls whose entries have been read as pending.
  if (seen_ != completed) lane_.flush();
  for (; taken_ < std::min(end, seen_); ++taken_) arrivals_[taken_ % kQueueDepth].call.reset();
  seen_ = std::max(seen_, taken_ = end);
  for (std::uint64_t& read : read_) read = std::max(read, end);
  return end - completed;
}

std::vector<std::size_t> SubmissionReader::stalled_in_lane(std::uint64_t completed,
                                                           Time since) const {
  const shm::LaneVote* vote = next_vote();
  if (taken_ != completed || vote == nullptr || !vote->is_for_lane()) return {};
  return lane_.stalled(completed, since);
}

void SubmissionReader::postpone_deadlines(std::uint64_t completed, Duration delay, Time now) {
  for (std::uint64_t number = completed; number < seen_; ++number) {
    Arrival& arrival = arrivals_[number % kQueueDepth];
    arrival.waiting_since = std::min(arrival.waiting_since + delay, now);
    Deadline& deadline = arrival.deadline;
    if (deadline.when == kNever) continue;
    deadline.when = std::min(deadline.when + delay, deadline_after(now, deadline.timeout_ms));
  }
}

SubmissionReader::Deadline SubmissionReader::earliest_deadline(std::uint64_t completed) const {
  Deadline earliest;
  for (std::uint64_t number = completed; number < seen_; ++number) {
    const Deadline& deadline = arrivals_[number % kQueueDepth].deadline;
    if (deadline.when < earliest.when) earliest = deadline;
  }
  return earliest;
}

std::vector<TimeoutReport::AbsentRank> SubmissionReader::absent_from(std::uint64_t call) const {
  std::vector<TimeoutReport::AbsentRank> absent;
  for (std::size_t local_rank = 0; local_rank < read_.size(); ++local_rank) {
    if (read_[local_rank] <= call) {
      absent.push_back({local_ranks_.rank(local_rank), read_[local_rank]});
    }
  }
  return absent;
}

}  // namespace huddle::daemon
