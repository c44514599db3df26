#include "daemon/groups/intake.h"

#include <algorithm>

#include "kernels/types.h"

namespace huddle::daemon {
namespace {

using shm::BoardEntry;
using shm::concat;
using shm::Error;
using shm::kBoardDepth;

/// libhuddle has checked all this already, with better words.
bool is_well_formed(const BoardEntry& entry) {
  const shm::Signature& signature = entry.signature;
  switch (signature.collective) {
    case shm::Collective::kBarrier:
      return signature == shm::Signature{};
    case shm::Collective::kAllreduce:
      return kernels::is_defined(signature.op, signature.dtype) &&
             (signature.op != HUDDLE_PREMUL_SUM ||
              kernels::is_valid_scale(entry.scale, signature.dtype)) &&
             !shm::name(signature.algorithm).empty() &&
             signature.count <= shm::kMaxBufferBytes / kernels::element_bytes(signature.dtype);
  }
  return false;
}

std::byte* resolve(Member& member, const shm::BufferRef& buffer, std::uint64_t bytes,
                   std::shared_ptr<const void>& owner) {
  if (buffer.segment == shm::BufferRef::kStaged) return nullptr;
  auto mapping = member.segment(buffer.segment);
  if (buffer.offset > mapping->size() || bytes > mapping->size() - buffer.offset) {
    throw Error(HUDDLE_ERROR_ARGUMENT, "it lies outside its segment");
  }
  std::byte* data = mapping->data() + buffer.offset;
  owner = std::move(mapping);
  return data;
}

}  // namespace

Intake::Intake(const shm::Board& board, const shm::Roster& roster,
               const std::vector<Occupant>& occupants)
    : board_(board), roster_(roster), occupants_(occupants), read_(occupants.size()) {}

std::optional<shm::Time> Intake::read(std::uint64_t completed, shm::Time now) {
  std::optional<shm::Time> earliest;
  for (std::size_t seat = 0; seat < read_.size(); ++seat) {
    const std::uint64_t posted = board_.seat(seat).posted.load();
    if (posted < read_[seat] || posted > completed + kBoardDepth) {
      throw blame(seat, HUDDLE_ERROR_RANK_LOST, "has corrupted its shared memory");
    }
    while (read_[seat] < posted) {
      earliest = std::min(earliest.value_or(shm::kNever), read_entry(seat, read_[seat]++, now));
    }
  }
  return earliest;
}

shm::Time Intake::read_entry(std::size_t seat, std::uint64_t number, shm::Time now) {
  const std::size_t place = number % kBoardDepth;
  const BoardEntry entry = shm::snapshot(board_.seat(seat).entries[place]);
  Arrival& arrival = arrivals_[place];
  if (number == seen_) {
    ++seen_;
    arrival = {.call = std::make_unique<Call>()};
    arrival.call->number = number;
    arrival.call->posted = now;
    arrival.call->signature = entry.signature;
    arrival.call->parties.resize(read_.size());
    arrival.call->scales.resize(read_.size());
  }
  ++arrival.entries;
  const shm::Time deadline = shm::deadline_after(now, entry.timeout_ms);
  if (deadline < arrival.deadline.when) arrival.deadline = {deadline, number, entry.timeout_ms};

  Call& call = *arrival.call;
  if (entry.rejected != 0) {
    Error rejection = board_.seat(seat).rejections[place].get();
    if (rejection.status != HUDDLE_ERROR_VERSION) rejection.status = HUDDLE_ERROR_ARGUMENT;
    rejection.culprit = static_cast<std::int32_t>(occupants_[seat].rank);
    call.tally.add(rejection);
  } else if (!is_well_formed(entry)) {
    call.tally.add(blame(seat, HUDDLE_ERROR_ARGUMENT, "posted a malformed call"));
  } else {
    try {
      describe(call, seat, entry);
      call.tally.add(occupants_[seat].rank, entry.signature);
    } catch (const Error& error) {
      call.tally.add(blame(seat, error.status,
                           "passed a buffer that its daemon cannot use: " + error.message));
    }
  }
  return deadline;
}

void Intake::describe(Call& call, std::size_t seat, const BoardEntry& entry) const {
  const std::uint64_t bytes = entry.signature.count * kernels::element_bytes(entry.signature.dtype);
  Member& member = *occupants_[seat].member;
  Party& party = call.parties[seat];
  party.in = resolve(member, entry.in, bytes, party.in_owner);
  party.out = resolve(member, entry.out, bytes, party.out_owner);
  party.slots = board_.slot(seat, 0);
  party.first_slot = entry.first_slot;
  party.slots_filled = &board_.seat(seat).slots_filled;
  call.scales[seat] = entry.scale;
}

std::unique_ptr<Call> Intake::take() {
  Arrival& arrival = arrivals_[taken_ % kBoardDepth];
  if (taken_ == seen_ || arrival.entries < read_.size()) return nullptr;
  ++taken_;
  return std::move(arrival.call);
}

std::optional<Error> Intake::find_quitter() const {
  for (std::size_t seat = 0; seat < read_.size(); ++seat) {
    const std::int32_t why = board_.seat(seat).quit.load();
    if (why == HUDDLE_ERROR_TIMEOUT) {
      return blame(seat, HUDDLE_ERROR_TIMEOUT, "gave up on its daemon, which did not answer");
    }
    if (why != 0) return blame(seat, HUDDLE_ERROR_ABORTED, "aborted the group");
  }
  return std::nullopt;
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
    if (read_[seat] <= call) absent.push_back({occupants_[seat].rank, read_[seat]});
  }
  return absent;
}

Error Intake::blame(std::size_t seat, huddle_status status, std::string_view deed) const {
  const shm::Rank rank = occupants_[seat].rank;
  return {status, concat(roster_.describe(rank), " ", deed), static_cast<std::int32_t>(rank)};
}

}  // namespace huddle::daemon
