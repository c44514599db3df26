#include "libclient/pipeline.h"

#include <algorithm>
#include <cstring>

#include "kernels/types.h"

namespace huddle::client {

using shm::concat;
using shm::Error;

Pipeline::Pipeline(std::string group, Connection& daemon, const shm::Joined& joined)
    : group_(std::move(group)),
      daemon_(daemon),
      board_(daemon.take_board(), joined.seats, joined.slot_bytes),
      seat_number_(joined.seat),
      seat_(board_.seat(joined.seat)),
      bulletin_(board_.bulletin()) {}

void Pipeline::add(const std::shared_ptr<Call>& call) {
  pending_.push_back(call);
  call->number = next_number_++;
  if (call->in.staged() || call->out.staged()) {
    const std::size_t width = kernels::element_bytes(call->signature.dtype);
    call->slicing = shm::Slicing(call->signature.count, board_.slot_bytes() / width);
    call->first_slot = std::exchange(next_slot_, next_slot_ + call->slicing.slices());
    ++staged_calls_;
  }
}

bool Pipeline::step(std::unique_lock<std::mutex>& lock) {
  if (copying_) {
    turned_away_ = true;
    if (post()) bulletin_.doorbell.ring(daemon_.doorbell());
    return false;
  }
  const bool collected = collect(lock);
  // The daemon is told of the call before the copy, so that it wakes up meanwhile.
  const bool posted = post();
  if (posted) bulletin_.doorbell.ring(daemon_.doorbell());
  if (failure_) return collected || fail_pending();
  const bool filled = fill(lock);
  if (filled) bulletin_.doorbell.ring(daemon_.doorbell());
  return collected || posted || filled;
}

bool Pipeline::post() {
  const std::size_t before = posted_;
  // Even in a failed group, for the daemon to count, but never where it might yet be run.
  while (released_ && posted_ < pending_.size() && may_post(*pending_[posted_])) {
    Call& call = *pending_[posted_];
    const std::size_t place = call.number % shm::kBoardDepth;
    if (call.rejection) seat_.rejections[place].set(*call.rejection);
    seat_.entries[place] = {.signature = call.signature,
                            .in = refer_to(call.in),
                            .out = refer_to(call.out),
                            .scale = call.scale,
                            .timeout_ms = call.timeout_ms,
                            .first_slot = call.first_slot,
                            .rejected = call.rejection.has_value()};
    seat_.posted.store(call.number + 1);
    call.deadline = shm::deadline_after(shm::Clock::now(), call.timeout_ms);
    ++posted_;
  }
  return posted_ != before;
}

bool Pipeline::may_post(const Call& call) const {
  // The daemon overlaps the calls on the board, so one that depends on another waits here.
  const auto end = pending_.begin() + static_cast<std::ptrdiff_t>(posted_);
  return posted_ < shm::kBoardDepth &&
         std::none_of(pending_.begin(), end,
                      [&](const auto& earlier) { return call.conflicts_with(*earlier); });
}

shm::BufferRef Pipeline::refer_to(const Buffer& buffer) {
  if (!buffer.allocation) return {shm::BufferRef::kStaged, 0};
  Segment& segment = *buffer.allocation->segment;
  daemon_.share(segment);
  return {segment.id(), static_cast<std::uint64_t>(buffer.data - segment.data())};
}

bool Pipeline::collect(std::unique_lock<std::mutex>& lock) {
  // In this order, because `completed` is final only once `failed` is set.
  const bool failed = bulletin_.failed.load(std::memory_order_acquire) != 0;
  const std::uint64_t completed = bulletin_.completed.load(std::memory_order_acquire);

  bool worked = false;
  while (posted_ != 0 && pending_.front()->number < completed) {
    Call& call = *pending_.front();
    const shm::Verdict& verdict = bulletin_.verdicts[call.number % shm::kBoardDepth];
    if (verdict.status != HUDDLE_OK) {
      finish_oldest(verdict.get());
    } else {
      if (call.drained < call.slicing.slices()) drain(call, lock);
      if (call.drained < call.slicing.slices()) return true;
      finish_oldest(std::nullopt);
    }
    worked = true;
  }

  if (failed && (!failure_ || !released_)) {
    failure_ = bulletin_.failure.get();
    released_ = true;
  }
  if (failure_ || posted_ == 0) return worked;

  Call& call = *pending_.front();
  const std::uint64_t finished = bulletin_.progress.load(std::memory_order_acquire) -
                                 shm::Bulletin::progress_of(call.number, 0);
  // The difference is out of this range if the progress is another call's.
  if (finished > call.drained && finished <= call.filled) {
    drain(call, lock);
    return true;
  }
  return worked;
}

bool Pipeline::fill(std::unique_lock<std::mutex>& lock) {
  for (std::size_t i = 0; staged_calls_ != 0 && i < posted_; ++i) {
    Call& call = *pending_[i];
    if (call.filled == call.slicing.slices()) continue;
    const std::uint64_t slot = call.first_slot + call.filled;
    if (slot >= slots_freed_ + shm::kWindow) return false;
    if (call.in.staged()) {
      const std::size_t width = kernels::element_bytes(call.signature.dtype);
      copy(board_.slot(seat_number_, slot), call.in.data + call.slicing.begin(call.filled) * width,
           call.slicing.count(call.filled) * width, lock);
    }
    ++call.filled;
    seat_.slots_filled.store(slot + 1);
    return true;
  }
  return false;
}

void Pipeline::drain(Call& call, std::unique_lock<std::mutex>& lock) {
  const std::uint64_t slot = call.first_slot + call.drained;
  if (call.out.staged()) {
    const std::size_t width = kernels::element_bytes(call.signature.dtype);
    copy(call.out.data + call.slicing.begin(call.drained) * width, board_.slot(seat_number_, slot),
         call.slicing.count(call.drained) * width, lock);
  }
  ++call.drained;
  slots_freed_ = slot + 1;
}

void Pipeline::copy(std::byte* to, const std::byte* from, std::size_t bytes,
                    std::unique_lock<std::mutex>& lock) {
  copying_ = true;
  lock.unlock();
  std::memcpy(to, from, bytes);
  lock.lock();
  copying_ = false;
  if (std::exchange(turned_away_, false)) events().signal();
}

void Pipeline::finish_oldest(const std::optional<Error>& error) {
  const std::shared_ptr<Call> call = std::move(pending_.front());
  pending_.pop_front();
  if (posted_ != 0) --posted_;
  if (call->slicing.slices() != 0) {
    slots_freed_ = call->first_slot + call->slicing.slices();
    --staged_calls_;
  }
  if (error) call->error = explain(*call, *error);
  for (Buffer* buffer : {&call->in, &call->out}) {
    // The daemon may have had no room to map the segment. The next call offers it again.
    if (error && error->status == HUDDLE_ERROR_QUOTA && buffer->allocation) {
      daemon_.offer_again(buffer->allocation->segment->id());
    }
    buffer->allocation.reset();
  }
  call->done.store(true, std::memory_order_release);
}

bool Pipeline::fail_pending() {
  if (pending_.empty()) return false;
  while (!pending_.empty()) {
    Call& call = *pending_.front();
    Error error = *failure_;
    if (!released_ && posted_ != 0 && (call.in.allocation || call.out.allocation)) {
      error.status = HUDDLE_ERROR_UNCONFIRMED;
      error.message += ". The daemon may still read or write the call's buffers";
      quarantine(call.in.allocation);
      quarantine(call.out.allocation);
      left_unconfirmed_ = true;
    }
    finish_oldest(error);
  }
  return true;
}

void Pipeline::quit(huddle_status why) {
  seat_.quit.store(why);
  bulletin_.doorbell.ring(daemon_.doorbell());
}

void Pipeline::give_up(Error reason, bool released) {
  if (failure_) return;
  // The daemon's own account is better, if it gave one.
  if (bulletin_.failed.load(std::memory_order_acquire) == 0) {
    failure_ = std::move(reason);
    released_ = released;
  }
  events().signal();
}

const Call* Pipeline::most_urgent() const {
  const Call* urgent = nullptr;
  for (std::size_t i = 0; i < posted_; ++i) {
    if (urgent == nullptr || pending_[i]->deadline < urgent->deadline) urgent = pending_[i].get();
  }
  return urgent;
}

Error Pipeline::explain(const Call& call, const Error& error) const {
  return error.about(concat(shm::name(call.signature.collective), " #", call.number + 1,
                            " in group ", shm::quote(group_)));
}

}  // namespace huddle::client
