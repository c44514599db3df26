#include "daemon/groups/intake.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::BoardEntry;
using shm::Collective;
using shm::Error;
using shm::kBoardDepth;

/// libhuddle has checked all this already, with better words.
bool is_well_formed(const BoardEntry& entry, int ranks) {
  const shm::Signature& signature = entry.signature;
  if (!signature.method.suits(signature.collective)) return false;
  if (signature.collective == Collective::kBarrier) {
    return signature == shm::Signature{.method = signature.method};
  }
  const shm::Traits& kind = traits(signature.collective);
  const bool is_sparse = signature.collective == Collective::kSparseAllreduce;
  const std::size_t list_size = shm::list_size(signature.collective, signature.form, ranks);
  const std::size_t width = kernels::element_bytes(signature.dtype);
  const bool scales = signature.op == HUDDLE_PREMUL_SUM;
  return width != 0 && signature.count <= shm::kMaxBufferBytes / width && signature.root >= 0 &&
         signature.root < ranks &&
         (signature.form != shm::Form::kUneven || (kind.has_blocks() && signature.count == 0)) &&
         (is_sparse ? signature.list_size <= list_size && !scales
                    : signature.list_size == list_size) &&
         (!kind.reduces || kernels::is_defined(signature.op, signature.dtype)) &&
         (!scales || kernels::is_valid_scale(entry.scale, signature.dtype)) &&
         entry.sparse_entries <= shm::kMaxBufferBytes / (8 + signature.count * width);
}

}  // namespace

std::optional<shm::Time> Intake::read(std::uint64_t completed, shm::Time now) {
  std::optional<shm::Time> earliest;
  for (std::size_t seat = 0; seat < read_.size(); ++seat) {
    const std::uint64_t posted = seating_.board.seat(seat).posted.load();
    if (posted < read_[seat] || posted > completed + kBoardDepth) {
      throw seating_.blame(seat, HUDDLE_ERROR_RANK_LOST, "has corrupted its shared memory");
    }
    while (read_[seat] < posted) {
      earliest = std::min(earliest.value_or(shm::kNever), read_entry(seat, read_[seat]++, now));
    }
  }
  return earliest;
}

shm::Time Intake::read_entry(std::size_t seat, std::uint64_t number, shm::Time now) {
  const std::size_t place = number % kBoardDepth;
  const BoardEntry entry = shm::snapshot(seating_.board.seat(seat).entries[place]);
  Arrival& arrival = arrivals_[place];
  if (number == seen_) {
    ++seen_;
    arrival = {.call = std::make_unique<Call>()};
    arrival.call->number = number;
    arrival.call->stopwatch = Stopwatch(now);
    arrival.call->signature = entry.signature;
    arrival.call->parties.resize(read_.size());
    arrival.call->scales.resize(read_.size());
  }
  ++arrival.entries;
  const shm::Time deadline = shm::deadline_after(now, entry.timeout_ms);
  if (deadline < arrival.deadline.when) arrival.deadline = {deadline, number, entry.timeout_ms};

  Call& call = *arrival.call;
  const shm::Rank rank = seating_.occupants[seat].rank;
  try {
    if (entry.rejected != 0) throw seating_.board.seat(seat).rejections[place].get();
    call.parties[seat].charge = seating_.charge_call(seat);
    describe(call, seat, entry);
    call.tally.add(rank, entry.signature);
  } catch (Error& rejection) {
    if (!shm::is_failure(rejection.status)) rejection.status = HUDDLE_ERROR_ARGUMENT;
    rejection.culprit = static_cast<std::int32_t>(rank);
    call.tally.add(rejection);
  }
  Party& party = call.parties[seat];
  party.posted = now;
  call.tally.arrivals.add(rank, now);
  if (arrival.entries == read_.size()) call.stopwatch.enter(Phase::kQueueing, now);
  seating_.logbook.note(seat,
                        {.op = op_of(entry.signature.collective),
                         .number = number,
                         .bytes = party.shape.all.total() * party.shape.width},
                        now);
  return deadline;
}

void Intake::describe(Call& call, std::size_t seat, const BoardEntry& entry) const {
  const auto ranks = static_cast<int>(seating_.roster.ranks.size());
  if (!is_well_formed(entry, ranks)) {
    throw seating_.blame(seat, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
  }
  const shm::Signature& signature = entry.signature;
  const std::size_t width = kernels::element_bytes(signature.dtype);
  Party& party = call.parties[seat];
  if (signature.list_size != 0) read_list(call, seat, signature);
  party.shape = shm::Shape(signature, party.list, seating_.occupants[seat].rank, ranks, width);

  std::uint64_t in_bytes = party.shape.in.total() * width;
  std::uint64_t out_bytes = party.shape.out.total() * width;
  const bool is_sparse = signature.collective == Collective::kSparseAllreduce;
  if (is_sparse) {
    party.sparse_entries = entry.sparse_entries;
    in_bytes = entry.sparse_entries * sizeof(std::uint64_t);
    out_bytes = entry.sparse_entries * signature.count * width;
  }
  party.in = seating_.resolve(seat, entry.in, in_bytes);
  party.out = seating_.resolve(seat, entry.out, out_bytes);
  call.scales[seat] = entry.scale;

  const bool is_on_gpu = party.in.gpu || party.out.gpu;
  const bool is_staged =
      (party.in.is_staged() && in_bytes != 0) || (party.out.is_staged() && out_bytes != 0);
  if (is_sparse && (is_on_gpu || is_staged)) {
    throw seating_.blame(seat, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
  }
  seating_.count_path(is_on_gpu, entry.fallback);
  if (is_on_gpu) {
    call.gpu = &seating_.gpu;
    party.stream = seating_.await_stream(seat, entry.event);
  }
  if (!is_staged) return;
  party.slots = seating_.board.slot(seat, 0);
  party.first_slot = entry.first_slot;
  party.slots_filled = &seating_.board.seat(seat).slots_filled;
  party.staged_slices = party.shape.slicing(seating_.board.slot_bytes()).slices();
}

void Intake::read_list(Call& call, std::size_t seat, const shm::Signature& signature) const {
  std::vector<std::uint64_t>& list = call.parties[seat].list;
  const std::uint64_t* posted = seating_.board.list(seat, call.number);
  list.assign(posted, posted + signature.list_size);
  if (signature.collective == Collective::kSparseAllreduce) return;
  if (signature.collective == Collective::kAlltoall) {
    call.tally.add_pairs(seating_.occupants[seat].rank, list);
    return;
  }
  // One seat's counts are used on all seats' buffers, so equal hashes are not enough.
  for (const Party& other : call.parties) {
    if (other.list.empty() || &other.list == &list) continue;
    if (signature == call.signature && call.tally.is_unanimous() && other.list != list) {
      throw seating_.blame(seat, HUDDLE_ERROR_ARGUMENT, "posted a malformed call");
    }
    break;
  }
}

std::unique_ptr<Call> Intake::take() {
  Arrival& arrival = arrivals_[taken_ % kBoardDepth];
  if (taken_ == seen_ || arrival.entries < read_.size()) return nullptr;
  ++taken_;
  return std::move(arrival.call);
}

Intake::Deadline Intake::earliest_deadline(std::uint64_t completed) const {
  Deadline earliest;
  for (std::uint64_t number = completed; number < seen_; ++number) {
    const Deadline& deadline = arrivals_[number % kBoardDepth].deadline;
    if (deadline.when < earliest.when) earliest = deadline;
  }
  return earliest;
}

std::vector<Report::Absentee> Intake::absent_from(std::uint64_t call) const {
  std::vector<Report::Absentee> absent;
  for (std::size_t seat = 0; seat < read_.size(); ++seat) {
    if (read_[seat] <= call) absent.push_back({seating_.occupants[seat].rank, read_[seat]});
  }
  return absent;
}

}  // namespace huddle::daemon
