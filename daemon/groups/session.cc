#include "daemon/groups/session.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "kernels/types.h"

namespace huddle::daemon {

using shm::Error;
using shm::kBoardDepth;

Session::Session(const Services& services, const shm::Roster& roster, Node self,
                 const std::vector<Occupant>& occupants, Exchange& exchange,
                 std::function<void()> on_doorbell)
    : metrics_(services.metrics),
      occupants_(occupants),
      placement_{{static_cast<int>(self), static_cast<int>(roster.nodes.size())},
                 static_cast<std::uint32_t>(occupants.size()),
                 static_cast<std::uint32_t>(roster.ranks.size())},
      segment_(shm::create_segment("huddle-board",
                                   shm::Board::bytes(occupants.size(), placement_.slot_bytes()))),
      board_(segment_, occupants.size(), placement_.slot_bytes()),
      doorbell_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create a doorbell"),
      // Edge-triggered and never read: ranks share the descriptor, and could make a read block.
      doorbell_watch_(services.loop, doorbell_.get(), EPOLLIN | EPOLLET,
                      [ring = std::move(on_doorbell)](std::uint32_t) { ring(); }) {
  intake_.emplace(board_, roster, occupants);
  engine_.emplace(placement_, exchange, services.workers, services.scratch);
  doorbell().arm();
}

void Session::open() {
  for (std::uint32_t seat = 0; seat < placement_.seats; ++seat) {
    occupants_[seat].member->joined({seat, placement_.seats, placement_.slot_bytes()},
                                    segment_.get(), doorbell_.get());
  }
  segment_.reset();
}

bool Session::advance(Time now, std::uint64_t limit) {
  if (!engine_) return count_failed_calls();
  // A rank that has quit may be refilling its buffers. Looking first spares them, and looking again
  // after the last read keeps a result that was built from them from being reported.
  const auto check_for_quitter = [this] {
    if (auto reason = intake_->find_quitter()) throw std::move(*reason);
  };
  check_for_quitter();

  const auto deadline = intake_->read(completed_, now);
  if (deadline) new_deadline_ = std::min(new_deadline_, *deadline);
  while (auto call = intake_->take()) engine_->submit(std::move(call));
  bool worked = engine_->advance();
  if (worked) check_for_quitter();
  worked |= publish(limit);
  if (worked) last_advance_ = now;
  return worked || deadline;
}

bool Session::publish(std::uint64_t limit) {
  shm::Bulletin& bulletin = board_.bulletin();
  while (completed_ < limit) {
    const std::unique_ptr<Call> call = engine_->take_finished();
    if (!call) break;
    if (const auto fault = call->tally.fault(); fault && fault->status == HUDDLE_ERROR_MISMATCH) {
      throw Error(*fault);
    }
    complete(*call);
    bulletin.completed.store(++completed_, std::memory_order_release);
  }

  const std::uint64_t progress = shm::Bulletin::progress_of(completed_, engine_->finished_slices());
  if (std::exchange(progress_, progress) == progress) return false;
  bulletin.progress.store(progress, std::memory_order_release);
  bulletin.events.signal();
  return true;
}

void Session::complete(const Call& call) {
  const shm::Signature& signature = call.signature;
  const auto rejection = call.tally.fault();
  const huddle_status status = rejection ? rejection->status : HUDDLE_OK;
  // Before the verdict, so that a scrape made after a call has returned counts it.
  if (!name(signature.collective).empty()) {
    metrics_.record(
        {.op = name(signature.collective),
         .status = shm::status_name(status),
         .algorithm = call.algorithm == HUDDLE_ALGORITHM_AUTO ? "none" : shm::name(call.algorithm),
         .bytes = signature.count * kernels::element_bytes(signature.dtype),
         .duration = Clock::now() - call.posted});
  }
  shm::Verdict& verdict = board_.bulletin().verdicts[call.number % kBoardDepth];
  if (rejection) {
    metrics_.count_error(shm::status_name(status));
    verdict.set(*rejection);
  } else {
    verdict.status = HUDDLE_OK;
  }
}

void Session::fail(const Error& cause) {
  engine_.reset();
  intake_.reset();
  failure_ = cause.status;
  failures_counted_ = completed_;
  count_failed_calls();

  shm::Bulletin& bulletin = board_.bulletin();
  bulletin.failure.set(cause);
  bulletin.failed.store(1, std::memory_order_release);
  bulletin.events.signal();
}

// Ranks post their calls even to a group that has failed, so that these show in the metrics.
bool Session::count_failed_calls() {
  const std::uint64_t before = failures_counted_;
  for (std::size_t seat = 0; seat < placement_.seats; ++seat) {
    const shm::Seat& place = board_.seat(seat);
    const std::uint64_t posted = std::min(place.posted.load(), completed_ + kBoardDepth);
    for (; failures_counted_ < posted; ++failures_counted_) {
      const auto entry = shm::snapshot(place.entries[failures_counted_ % kBoardDepth]);
      const std::string_view op = name(entry.signature.collective);
      if (!op.empty()) metrics_.record({.op = op, .status = shm::status_name(failure_)});
    }
  }
  return failures_counted_ != before;
}

Report Session::report_on(std::uint64_t call, Time now) const {
  Report report{.call = call, .absent = intake_->absent_from(call)};
  // The engine waits for some rank much of the time. One that keeps it this long has stopped.
  if (now - last_advance_ > std::chrono::milliseconds(50)) {
    for (const std::uint32_t seat : engine_->seats_awaited()) {
      report.stalled.push_back(occupants_[seat].rank);
    }
  }
  return report;
}

}  // namespace huddle::daemon
